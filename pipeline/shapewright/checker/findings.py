"""Collects diagnostics so that each cause gives one message."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shapewright.config import Config
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.record import has_errors
from shapewright.shapes.keys import under


class Findings:
    """The diagnostics of one config.

    An invalid value is marked as unknown, and later diagnostics about that value are dropped.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.diagnostics = [config.locate(problem) for problem in config.resolved.problems]
        self.defaults: dict[str, dict[str, Any]] = {}
        """The defaults of every section read so far, which the Plan records."""
        self._unknown = set(config.resolved.broken)

    @property
    def failed(self) -> bool:
        return has_errors(self.diagnostics)

    def add(self, diagnostic: Diagnostic) -> None:
        """Reports a diagnostic, unless it is a duplicate or concerns an unknown value."""
        if any(map(self.is_unknown, diagnostic.keys)):
            return
        located = self.config.locate(diagnostic)
        if all((old.code, old.keys) != (located.code, located.keys) for old in self.diagnostics):
            self.diagnostics.append(located)

    def reject(self, diagnostic: Diagnostic) -> None:
        """Reports a diagnostic, and marks the value at its first key as unknown."""
        self.add(diagnostic)
        self.mark_unknown(diagnostic.keys[0])

    def mark_unknown(self, key: str) -> None:
        self._unknown.add(self.config.canonical(key))

    def is_unknown(self, key: str) -> bool:
        """Returns whether a value is invalid, or is interpolated from an invalid value."""
        sources = self.config.sources(self.config.canonical(key)) if self._unknown else []
        return any(under(source, unknown) for source in sources for unknown in self._unknown)

    def is_valid(self, section: str) -> bool:
        """Returns whether no value in a section is unknown."""
        inside = self.config.canonical(section)
        return not self.is_unknown(section) and not any(under(k, inside) for k in self._unknown)

    @contextmanager
    def catching(self, section: str) -> Iterator[None]:
        """Catches a Fault in the block, and reports its diagnostics under `section`."""
        try:
            yield
        except Fault as fault:
            for diagnostic in fault.diagnostics:
                self.add(diagnostic.within(section))
