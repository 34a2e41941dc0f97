"""Overrides in Hydra's grammar, read like one-line files."""

import re
from functools import lru_cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, QuotedString
from hydra.errors import HydraException

from shapewright.config import limits
from shapewright.config.characters import described, odd_in_line
from shapewright.config.document import UNREADABLE, Document
from shapewright.config.keys import holds_data, key_at
from shapewright.config.merging import follow, walk
from shapewright.config.scalars import RETYPE, read_key, read_scalar
from shapewright.config.source import GROUPS
from shapewright.diagnostics import Fault, Origin

_FIXES = [
    (re.compile("[\u2018\u2019\u201c\u201d]"), "it has curly quotes: use straight ones"),
    (re.compile(r"=\(.*,"), "write a list in square brackets: `[8,8,13]`"),
    (re.compile(r"^[^=]*$"), "write `key=value`, with no spaces around `=`"),
    (re.compile(r"\[[^\]]*$|\{[^}]*$"), "a bracket is left open: quote an override with spaces"),
    (
        re.compile(""),
        "write `key=value`, and quote text with special characters: `key=\"'a (b)'\"`",
    ),
]


def origin_of(text: str) -> Origin:
    return Origin(text, width=len(text))


@lru_cache(maxsize=4096)
def parse(text: str) -> Override:
    """The result is shared between callers, who must not change it."""
    origin = origin_of(text)
    depth = deepest = 0
    for char in text:
        depth += (char in "[{(") - (char in "]})")
        deepest = max(deepest, depth)
    if deepest + text.partition("=")[0].count(".") > limits.DEPTH or len(text) > 8 * limits.VALUES:
        message = f"this override is too long, or exceeds the limit of {limits.DEPTH} levels"
        raise Fault(limits.TOO_LARGE(message, origin=origin))
    # `+experiment=x` is a habit from other Hydra apps, whose defaults do not list the group.
    bare = text.lstrip("+")
    try:
        return OverridesParser.create().parse_overrides(
            [bare if bare.partition("=")[0] in GROUPS else text]
        )[0]
    except HydraException:
        fix = next(fix for pattern, fix in _FIXES if pattern.search(text))
        if odd := odd_in_line(text):
            fix = f"it has {described(odd)}: {RETYPE}"
        raise Fault(UNREADABLE("this override cannot be read", help=fix, origin=origin)) from None


def as_document(override: Override, tree: dict[str, Any]) -> Document:
    """What a `key=value` override would be as a file. Its key names those that `tree` has."""
    origin = origin_of(override.input_line or "")
    value = _read(override._value, f"{override.key_or_group}.", origin)
    if isinstance(value, float):
        as_typed = read_scalar(origin.text.partition("=")[2].strip(), origin)
        value = as_typed if as_typed == value else value
    names, new = follow(tree, override.key_or_group)
    for part in new:
        names.append(key_at("".join(f"{name}." for name in names), part, origin))
    for name in reversed(names):
        value = {name: value}
    return Document(value, {key: origin for key, _ in walk(value, "")})


def _read(value: Any, prefix: str, origin: Origin) -> Any:
    if isinstance(value, QuotedString):
        return value.text
    if isinstance(value, str):
        return read_scalar(value, origin)
    if isinstance(value, dict):
        return {
            _key(key, prefix, origin): _read(item, f"{prefix}{key}.", origin)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_read(item, f"{prefix}{place}.", origin) for place, item in enumerate(value)]
    return value


def _key(key: Any, prefix: str, origin: Origin) -> Any:
    """Returns what a key means that Hydra's grammar has already given a type."""
    if not holds_data(prefix):
        return str(key)
    return key if isinstance(key, int | float) else read_key(key or "null", origin)
