"""Decides whether a stored run may execute the code that it holds or names.

A run signs everything that decides what it executes with the user's key. A run without valid
signatures needs `--trust`, unless it names nothing but the shipped presets.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from shapewright.config.document import read_document
from shapewright.config.merging import walk
from shapewright.config.snapshot import NO_PRESETS
from shapewright.config.source import shipped_configs
from shapewright.diagnostics import Code, Fault
from shapewright.diagnostics.render import printable
from shapewright.usercode.discovery import named_code

UNTRUSTED = Code(
    "S521",
    "a run from elsewhere would execute code",
    "A run's folder can hold Python modules, and its config can name any function on your machine. "
    "Your own runs are signed with a key in your user's config folder. A run that came from "
    "elsewhere, or whose code or config was altered, executes nothing until you pass `--trust`, or "
    "`trust=True` in Python. A run that names only presets needs no flag.",
)

_PLAIN_ID = re.compile(r"[\w-]+(/[\w-]+)?")
_RESOLVER = re.compile(r"\$\{[^}]*:")
_MOST_LISTED = 40
_is_trusting: ContextVar[bool] = ContextVar("is_trusting", default=False)


@contextmanager
def trusting(trust: bool = True) -> Iterator[None]:
    """A block for a command to which the user has passed `--trust`."""
    token = _is_trusting.set(trust or _is_trusting.get())
    try:
        yield
    finally:
        _is_trusting.reset(token)


def is_trusting() -> bool:
    return _is_trusting.get()


def executed_by(config: Any) -> list[str]:
    """Returns a line for each thing in a config's values that goes beyond the shipped presets."""
    lines = [
        f"`{key}`: {value}"
        for key, value in named_code(config)
        if value not in _presets_code() and not (key.endswith("id") and _PLAIN_ID.fullmatch(value))
    ]
    texts = ((key, value) for key, value in walk(config, "") if isinstance(value, str))
    return lines + [f"`{key}` reads {value}" for key, value in texts if _RESOLVER.search(value)]


def executed_by_hydra(values: Mapping[str, Any]) -> list[str]:
    """Returns the same for the keys of a stored config file that make Hydra load other files."""
    defaults = values.get("defaults")
    is_plain = isinstance(defaults, list) and all(each in NO_PRESETS for each in defaults)
    keys = [key for key in values if str(key).partition(".")[0] == "hydra"]
    return [f"`{key}`: {values.get(key)}" for key in keys + ([] if is_plain else ["defaults"])]


def untrusted(folder: Path, cause: str, lines: Sequence[str]) -> Fault:
    """Returns the refusal, which lists what would be executed."""
    notes = [printable(line)[:200] for line in dict.fromkeys(lines)]
    if len(notes) > _MOST_LISTED:
        notes[_MOST_LISTED:] = [f"and {len(notes) - _MOST_LISTED:,} more"]
    message = f"`{folder}` {cause}, and would execute the following"
    fix = "if you trust its author and have read that code, pass `--trust` (`trust=True` in Python)"
    return Fault(UNTRUSTED(message, notes=notes, help=fix))


@cache
def _presets_code() -> frozenset[str]:
    documents = map(read_document, (shipped_configs() / "env").glob("*.yaml"))
    return frozenset(value for each in documents for _, value in named_code(each.values))
