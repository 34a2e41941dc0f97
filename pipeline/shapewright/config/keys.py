"""Parses the keys of a config's dicts, and finds them in dotted keys like `env.args.prizes.0.5`.

Keys are strings, except inside an `args` value for the user's own code. There a key may also be a
number or a boolean, which a dotted key writes as text.
"""

import re
from typing import Any

from shapewright.config.scalars import AMBIGUOUS, is_number_or_bool, read_scalar
from shapewright.diagnostics import Fault, Origin

TUNED = "tuned"
"""The Hydra config group, and so the folder, of tuned hyperparameters."""
GROUPS = ("env", "algorithm", "model", "buffer", "logger", "experiment")
"""The Hydra config groups in which a config chooses a preset, as in `env: kaz`."""
STUDY_ENTRY = r"study\.(tasks|methods)\..+?\."
NESTED = rf"(algorithms\.[^.]+\.|{STUDY_ENTRY})?(eval\.tasks\.[^.]+\.)?"
"""A regex for the prefixes under which a file holds the keys of a whole config again."""
ARGUMENTS = (
    rf"{NESTED}(env(\.(wrappers|curriculum)\.\d+)?|(buffer\.)?transforms\.\d+"
    r"|(eval\.)?policies\.[^.]+"
    r"|(algorithm|model)(\.groups\.[^.]+)?(\.critic|\.mixer)?)\.args\."
)
"""A regex for the prefix of every key inside an `args` section."""
_IN_ARGUMENT = re.compile(rf"{ARGUMENTS}[^.]+\.")


def read_key(prefix: str, text: str, origin: Origin) -> Any:
    """Parses an unquoted dict key. It stays a string, unless `prefix`, the dict's dotted key, is
    inside an `args` value. There it may also become a number or a boolean."""
    if not holds_data(prefix):
        return text
    if text.lower() in ("null", "~", ".nan"):
        fix = "quote it, if text is what you mean"
        raise Fault(AMBIGUOUS(f"`{text}` cannot be a key", help=fix, origin=origin))
    return read_scalar(text, origin) if is_number_or_bool(text) else text


def holds_data(prefix: str) -> bool:
    """Returns whether a dotted prefix, like `env.args.prizes.`, is inside a value of `args`."""
    return bool(_IN_ARGUMENT.match(prefix))


def key_as_text(key: Any) -> str:
    """Returns a dict key as a dotted key spells it: `true` for True, and `0.5` for 0.5."""
    return key if isinstance(key, str) else str(key).lower()


def first_key(mapping: dict[Any, Any], parts: list[str]) -> tuple[Any, list[str]] | None:
    """Finds the key of `mapping` with which a split dotted key starts. Returns it and the rest.

    `["0", "5", "x"]` in `{0.5: ...}` gives `(0.5, ["x"])`. The key 1 takes priority over "1".
    """
    data = {key_as_text(key): key for key in mapping if not isinstance(key, str)}
    for stop in range(1, len(parts) + 1):
        text = ".".join(parts[:stop])
        if (key := data.get(text.lower(), text)) in mapping:
            return key, parts[stop:]
    return None
