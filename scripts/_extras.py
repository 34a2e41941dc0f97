"""Prints the extras that a command line needs, judged by the words in it and in its files.

It runs before anything is installed, so it reads text and composes no config. A run that needs an
extra which this misses says what to install.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

_CONF = Path(__file__).parents[1] / "conf"
_SIGNS = {
    "jaxmarl": "jaxmarl",
    "lbf": "lbforaging|Foraging",
    "magent2": "magent2",
    "mamujoco": "gymnasium_robotics",
    "minari": "minari",
    "mpe": "mpe/|mpe2",
    "onnx": r"^export$|\.onnx",
    "openspiel": "shimmy",
    "optuna": r"optuna|^\s*tune:",
    "rware": "rware",
    "sisl": "sisl/",
    "submitit": "submitit",
    "tensorboard": "tensorboard(?!(: |=)false)",
    "vmas": "vmas",
}


def _files(word: str) -> Iterator[Path]:
    """Yields the files that a word may name: itself, a run's config, or a preset."""
    yield from (Path(word), Path(word, "config.yaml"), Path(word, "multirun.yaml"))
    yield from (_CONF / group / f"{word}.yaml" for group in ("", "env", "experiment"))


def extras_for(arguments: Sequence[str]) -> list[str]:
    if arguments[:1] in (["report"], ["status"]):  # they only read files
        return []
    texts, seen = list(arguments), set[str]()
    for text in texts:  # which grows, since a file may name further presets
        for word in {text, *re.findall(r"[\w./-]+", text)} - seen:
            seen.add(word)
            files = [f for f in _files(word[:200]) if f.suffix in (".yaml", ".yml") and f.is_file()]
            texts += (re.sub("#.*", "", f.read_text("utf-8", "replace")) for f in files)
    whole = "\n".join(texts)
    return [extra for extra, sign in _SIGNS.items() if re.search(sign, whole, re.MULTILINE)]


if __name__ == "__main__":
    print(*extras_for(sys.argv[1:]))
