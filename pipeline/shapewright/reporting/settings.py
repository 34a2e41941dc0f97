"""A run's settings as text by dotted key: those that it was given, and those that it has now."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from shapewright.config.overrides import as_document, parse
from shapewright.diagnostics import Fault
from shapewright.reporting.text import plain

Settings = dict[str, str]

RESUMABLE = ("collector", "dataset", "eval", "checkpoint", "device", "distributed")
"""The sections in which `resume` may change a key that can name a config."""
SEED = "${seed}"
"""Stands for the run's seed in a value that is made from it."""
NO_EFFECT = re.compile(
    r"(seed|logger|hydra|device|distributed|checkpoint|collector\.(workers|timeout)"
    r"|code|free_variables|dataset\.unpack_limit|.*\.allow_other_wrappers)(\..*)?"
)
"""Config keys, such as the logger or the device, that do not make a run another method."""


def as_given(words: Iterable[str]) -> Settings:
    """`+a=1` and `a=1` say the same, and the last word on a key holds."""
    settings = {}
    for word in words:
        key, _, value = plain(word).partition("=")
        settings[key.lstrip("+~")] = "(removed)" if key.startswith("~") else value
    return settings


def flat(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else _as_json(value)
            yield plain(f"{prefix}{key}"), plain(text)


def resumed_keys(given: Settings, now: Settings, first: Settings, last: Settings) -> set[str]:
    """Returns the keys that `resume` has changed.

    `now` is the resolved config. `first` and `last` are the config as it was written at the start
    and as it is written now, either of which may be lost.
    """
    rewritten = {
        key
        for key in first | last
        if first.get(key) != last.get(key) and key.partition(".")[0] in RESUMABLE
    }
    set_to = {leaf: text for key in given for leaf, text in leaves_of(key, given[key]).items()}
    outdated = {
        key for key, text in set_to.items() if "${" not in text and now.get(key, text) != text
    }
    rewritten.discard("dataset.path")  # every run makes it absolute
    return outdated | rewritten if first and last else outdated


def brought_up_to_date(given: Settings, now: Settings, keys: Iterable[str]) -> Settings:
    """Returns the overrides with those keys as they are now. A mapping that holds one is split."""
    current = {key: now[key] for key in sorted(keys) if key in now}
    settings: Settings = {}
    for key, value in given.items():
        leaves = leaves_of(key, value)
        settings |= leaves if leaves.keys() & current else {key: value}
    return settings | current


def leaves_of(key: str, value: str) -> Settings:
    """Returns what an override sets, spelt as in a flat config."""
    if key.partition(".")[0] not in RESUMABLE:
        return {}
    try:
        override = parse(f"{key}={value}")
        return {} if override.is_sweep_override() else dict(flat(as_document(override, {}).values))
    except Fault:
        return {}


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)
