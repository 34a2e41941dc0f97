"""Collects a config's diagnostics, one for each cause, and defines codes that many rules use."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from shapewright.config import Config
from shapewright.config.merging import MISSING
from shapewright.diagnostics import Code, Diagnostic, Fault, suggest
from shapewright.diagnostics.record import has_errors
from shapewright.diagnostics.wording import nearest
from shapewright.shapes.keys import under

UNKNOWN_KEY = Code(
    "S108",
    "a key is not in the schema",
    "Unknown keys are errors, even with a `+` prefix, so that a typo is never ignored. Sizes that "
    "Shapewright derives, such as a network's input width, are not options.",
)
WRONG_VALUE = Code(
    "S109",
    "a value has the wrong type or is out of range",
    "Counts are whole numbers, and `true` is not a number. The range of every option is in "
    "docs/options.md and in the JSON Schema.",
)
MISSING_KEY = Code("S110", "a required key is missing", "The key has no default, so set it.")
TOO_SMALL = Code(
    "S402",
    "the buffer, the batch or the run is too small",
    "The buffer must hold a whole batch, and a sample must not have more rows than the buffer. "
    "`capacity` counts frames, and `batch_size` counts rows of the layout. A slice or an n-step "
    "window must fit in the stored steps, and the warm-up must be shorter than the run.",
)
UNUSED = Code(
    "S403",
    "a setting has no effect",
    "Another setting makes this one pointless. For example, an on-policy algorithm never uses "
    "capacity beyond one batch, and a library that steps its envs as a batch uses no workers.",
    "warning",
)


class Findings:
    """Collects the diagnostics of one config, and remembers which values are invalid ("unknown").

    Later diagnostics about an invalid value are dropped, so that one cause gives one message.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.diagnostics = [config.locate(problem) for problem in config.resolved.problems]
        self.defaults: dict[str, dict[str, Any]] = {}
        """The option defaults of each section read so far, for `Plan.defaults`."""
        self._unknown = set(config.resolved.broken)

    @property
    def failed(self) -> bool:
        return has_errors(self.diagnostics)

    def add(self, diagnostic: Diagnostic) -> None:
        """Records a diagnostic, unless it is a duplicate or concerns a value marked as invalid."""
        if any(map(self.is_unknown, diagnostic.keys)):
            return
        located = self.config.locate(diagnostic)
        if all((old.code, old.keys) != (located.code, located.keys) for old in self.diagnostics):
            self.diagnostics.append(located)

    def reject(self, diagnostic: Diagnostic) -> None:
        """Records a diagnostic and marks its first key invalid, which silences later ones on it."""
        self.add(diagnostic)
        self.mark_unknown(diagnostic.keys[0])

    def mark_unknown(self, key: str) -> None:
        self._unknown.add(self.config.canonical(key))

    def is_unknown(self, key: str) -> bool:
        """Returns whether a value is invalid, or is interpolated from an invalid value."""
        sources = self.config.sources(self.config.canonical(key)) if self._unknown else []
        return any(under(source, unknown) for source in sources for unknown in self._unknown)

    def is_valid(self, section: str) -> bool:
        """Returns whether no value in a config section has been marked as invalid."""
        inside = self.config.canonical(section)
        return not self.is_unknown(section) and not any(under(k, inside) for k in self._unknown)

    def is_set(self, key: str) -> bool:
        return self.config.value(key) not in (MISSING, None)

    @contextmanager
    def catching(self, section: str) -> Iterator[None]:
        """Catches a Fault in the block, and reports its diagnostics under `section`."""
        try:
            yield
        except Fault as fault:
            for diagnostic in fault.diagnostics:
                self.add(diagnostic.within(section))

    def read_mapping(self, key: str) -> dict[str, Any] | None:
        """Returns a section's values: `{}` if the section is absent, and None if it is invalid."""
        value = self.config.value(key) if key else self.config.resolved.values
        if value is MISSING or value is None:
            return None if self.is_unknown(key) else {}
        if not isinstance(value, dict):
            self.wrong_value(key, "should be a mapping")
            return None
        return value

    def unknown_key(self, section: str, name: str, known: Iterable[str]) -> None:
        names = list(known)
        prefix = f"{section}." if section else ""
        owner = f"`{section}`" if section else "the config"
        message = f"{owner} has no key `{name}`"
        fix = suggest(name, names)
        elsewhere = [key for key in self.config.written.history if key.endswith(f".{name}")]
        elsewhere = [key for key in elsewhere if not key.startswith(f"{prefix}{name}")]
        if meant := nearest(name, names):
            if self.config.value(prefix + meant) is MISSING:
                self.mark_unknown(prefix + meant)
        elif elsewhere and not section:
            fix = f"did you mean `{elsewhere[0]}`?"
        self.reject(UNKNOWN_KEY(message, prefix + name, help=fix))

    def missing_key(self, section: str, name: str, fix: str | None = None) -> None:
        self.reject(MISSING_KEY(f"`{section}` needs `{name}`", f"{section}.{name}", help=fix))

    def wrong_value(self, key: str, reason: str, fix: str | None = None) -> None:
        shown = json.dumps(self.config.printable_value(key), ensure_ascii=False, default=str)
        shown = shown if len(shown) <= 60 else f"{shown[:57]}..."
        self.reject(WRONG_VALUE(f"`{key}` is {shown}, but {reason}", key, help=fix))
