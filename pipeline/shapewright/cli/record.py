"""The command `shapewright record`, which writes episodes as a dataset."""

from collections.abc import Sequence
from pathlib import Path

from shapewright.cli.output import warn
from shapewright.cli.usage import files_and_overrides, folder_and_overrides, parser_for, positive
from shapewright.config import Loader
from shapewright.diagnostics.wording import counted
from shapewright.preflight.checking import split
from shapewright.runs.trained import PolicySource


def main(words: Sequence[str]) -> int:
    description = "Writes a policy's episodes as a dataset. Random play needs only a config."
    parser = parser_for("record", description, "RUN_DIR, or FILE with --random")
    parser.add_argument("--episodes", type=positive, default=32, help="32 by default")
    parser.add_argument(
        "--out", "-o", type=Path, help="by default `dataset.json`, in RUN_DIR if any"
    )
    parser.add_argument(
        "--seed", type=lambda text: abs(int(text)), help="by default, an override `seed=N`, or 0"
    )
    choice = parser.add_mutually_exclusive_group()
    for name, text in [("greedy", "take the likeliest actions"), ("random", "play at random")]:
        choice.add_argument(f"--{name}", dest="policy", action="store_const", const=name, help=text)
    given = parser.parse_intermixed_args(words)

    is_run = any(path.is_dir() or path.suffix == ".pt" for path in split(given.words)[0])
    if given.policy == "random" and not is_run:
        paths, overrides = files_and_overrides(parser, given.words, given.config_dir)
        loader = Loader(paths[0] if paths else None, given.config_dir)
        agents = PolicySource.untrained(loader.compose(overrides), warn=warn)
    else:
        agents = PolicySource.trained(*folder_and_overrides(parser, given.words), warn)
    out = given.out or Path(agents.folder.path if agents.folder else "", "dataset.json")
    is_overridden = any(word.lstrip("+").startswith("seed=") for word in given.words)
    seed = agents.plan.seed * is_overridden if given.seed is None else given.seed
    with agents.config.locating():
        steps = agents.record(out, given.episodes, seed, policy=given.policy or "sampled")
    print(f"Wrote {counted(given.episodes, 'episode')}, {counted(steps, 'step')}, to {out}")
    return 0
