"""Parses overrides in Hydra's grammar, and reads each as a one-line file."""

import re
from functools import lru_cache
from itertools import accumulate
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from shapewright.config.document import (
    MAX_DEPTH,
    MAX_VALUES,
    TOO_LARGE,
    UNREADABLE,
    Document,
    join_into,
    keeps_dots,
)
from shapewright.config.keys import GROUPS, holds_data, read_key
from shapewright.config.merging import follow, walk
from shapewright.config.scalars import RETYPE, describe_character, read_scalar, suspect_in_line
from shapewright.diagnostics import Fault, Origin

_FIXES = [
    (re.compile("[\u2018\u2019\u201c\u201d]"), "it has curly quotes: use straight ones"),
    (re.compile(r"=\(.*,"), "write a list in square brackets: `[8,8,13]`"),
    (re.compile(r"^[^=]*$"), "write `key=value`, with no spaces around `=`"),
    (re.compile(r"\[[^\]]*$|\{[^}]*$"), "a bracket is left open: quote an override with spaces"),
]
_GENERAL_FIX = "write `key=value`, and quote text with special characters: `key=\"'a (b)'\"`"


def origin_of(text: str) -> Origin:
    return Origin(text, width=len(text))


@lru_cache(maxsize=4096)
def parse(text: str) -> Override:
    """Parses an override, or raises a Fault. Callers must not modify the cached result."""
    origin = origin_of(text)
    deepest = max(accumulate(((char in "[{(") - (char in "]})") for char in text), initial=0))
    if deepest + text.partition("=")[0].count(".") > MAX_DEPTH or len(text) > 8 * MAX_VALUES:
        message = f"this override is too long, or exceeds the limit of {MAX_DEPTH} levels"
        raise Fault(TOO_LARGE(message, origin=origin))
    # `+experiment=x` is common in other Hydra apps, so accept a `+` before any group.
    line = text.lstrip("+") if text.lstrip("+").partition("=")[0] in GROUPS else text
    try:
        return OverridesParser.create().parse_overrides([line])[0]
    except HydraException:
        fix = next((fix for pattern, fix in _FIXES if pattern.search(text)), _GENERAL_FIX)
        if suspect := suspect_in_line(text):
            fix = f"it has {describe_character(suspect)}: {RETYPE}"
        raise Fault(UNREADABLE("this override cannot be read", help=fix, origin=origin)) from None


def as_literal(value: object) -> str:
    """Writes a value in Hydra's grammar, for the right side of an override."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{as_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_literal, value))}]"
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    return "null" if value is None else str(value)


def as_document(override: Override, tree: dict[str, Any]) -> Document:
    """Converts `a.b=1` to `{a: {b: 1}}`, reusing number or bool keys of the config `tree`."""
    origin = origin_of(override.input_line or "")
    value = _read(override._value, f"{override.key_or_group}.", origin)
    if isinstance(value, float):
        as_typed = read_scalar(origin.text.partition("=")[2].strip(), origin)
        value = as_typed if as_typed == value else value
    names, new = follow(tree, override.key_or_group)
    for part in new:
        names.append(read_key("".join(f"{name}." for name in names), part, origin))
    for name in reversed(names):
        value = {name: value}
    return Document(value, {key: origin for key, _ in walk(value, "")})


def _read(value: Any, prefix: str, origin: Origin) -> Any:
    if isinstance(value, QuotedString):
        return value.text
    if isinstance(value, str):
        return read_scalar(value, origin)
    if isinstance(value, dict):
        mapping: dict[Any, Any] = {}
        for key, item in value.items():
            item, parts, inner = _read(item, f"{prefix}{key}.", origin), [], prefix
            for text in [key] if keeps_dots(prefix) else str(key).split("."):
                parts.append(_key(text, inner, origin))
                inner += f"{text}."
            for part in reversed(parts[1:]):
                item = {part: item}
            if not join_into(mapping, parts[0], item):
                raise Fault(UNREADABLE(f"`{prefix}{key}` is set twice", origin=origin))
        return mapping
    if isinstance(value, list):
        return [_read(item, f"{prefix}{index}.", origin) for index, item in enumerate(value)]
    return value


def _key(key: Any, prefix: str, origin: Origin) -> Any:
    if not holds_data(prefix):
        return str(key)
    return key if isinstance(key, int | float) else read_key(prefix, key or "null", origin)
