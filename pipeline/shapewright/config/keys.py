"""Keys of mappings. All are text, except inside an argument for the user's own code.

There they are the user's data, and may be numbers or booleans. A dotted key spells them as text.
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
"""A pattern for the start of every key that lies in an `args`."""
_IN_ARGUMENT = re.compile(rf"{ARGUMENTS}[^.]+\.")


def holds_data(prefix: str) -> bool:
    """Whether the keys after a prefix, such as `env.args.prizes.`, may be other than text."""
    return bool(_IN_ARGUMENT.match(prefix))


def key_at(prefix: str, text: str, origin: Origin) -> Any:
    """Returns the key that unquoted text means after that prefix."""
    return read_key(text, origin) if holds_data(prefix) else text


def spelt(key: Any) -> str:
    """Returns a key as a dotted key has it."""
    return key if isinstance(key, str) else str(key).lower()


def first_key(mapping: dict[Any, Any], parts: list[str]) -> tuple[Any, list[str]] | None:
    """Returns the key with which a dotted key's parts begin, and the other parts.

    A key such as 0.5 takes several parts. The number 1 comes before the text "1".
    """
    data = {spelt(key): key for key in mapping if not isinstance(key, str)}
    for stop in range(1, len(parts) + 1):
        text = ".".join(parts[:stop])
        if (key := data.get(text.lower(), text)) in mapping:
            return key, parts[stop:]
    return None


def as_flow(value: Any) -> str:
    """Returns a value as one line of YAML: JSON, but with keys of any type."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{as_flow(k)}: {as_flow(item)}' for k, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_flow, value))}]"
    return json.dumps(value)
