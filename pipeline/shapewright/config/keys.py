"""Mapping keys, which are strings except inside an `args` value for the user's own code.

There a key may also be a number or a boolean. A dotted key writes such a key as text.
"""

import json
import re
from typing import Any

from shapewright.config.scalars import read_key
from shapewright.diagnostics import Origin

ARGUMENTS = (
    r"(algorithms\.[^.]+\.)?(env(\.wrappers\.\d+)?|(buffer\.)?transforms\.\d+"
    r"|(eval\.)?policies\.[^.]+"
    r"|(algorithm|model)(\.groups\.[^.]+)?(\.critic)?)\.args\."
)
"""A regex for the prefix of every key inside an `args` section."""
_IN_ARGUMENT = re.compile(rf"{ARGUMENTS}[^.]+\.")


def holds_data(prefix: str) -> bool:
    """Returns whether the keys below a prefix, such as `env.args.prizes.`, may be non-strings."""
    return bool(_IN_ARGUMENT.match(prefix))


def key_at(prefix: str, text: str, origin: Origin) -> Any:
    """Parses an unquoted key below `prefix`, as a number or a boolean where that is allowed."""
    return read_key(text, origin) if holds_data(prefix) else text


def key_as_text(key: Any) -> str:
    """Returns a key as it is written inside a dotted key."""
    return key if isinstance(key, str) else str(key).lower()


def first_key(mapping: dict[Any, Any], parts: list[str]) -> tuple[Any, list[str]] | None:
    """Returns the key of `mapping` that the first `parts` name, and the remaining parts.

    A key such as 0.5 uses two parts. The number 1 takes priority over the string "1".
    """
    data = {key_as_text(key): key for key in mapping if not isinstance(key, str)}
    for stop in range(1, len(parts) + 1):
        text = ".".join(parts[:stop])
        if (key := data.get(text.lower(), text)) in mapping:
            return key, parts[stop:]
    return None


def as_flow_yaml(value: Any) -> str:
    """Formats a value as one line of YAML, which is like JSON but allows keys of any type."""
    if isinstance(value, dict):
        items = (f"{as_flow_yaml(key)}: {as_flow_yaml(item)}" for key, item in value.items())
        return f"{{{', '.join(items)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_flow_yaml, value))}]"
    return json.dumps(value)
