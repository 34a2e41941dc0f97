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

    A value at fault becomes unknown, and whatever is said of an unknown value is dropped.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.diagnostics = [config.locate(problem) for problem in config.resolved.problems]
        self.defaults: dict[str, dict[str, Any]] = {}
        """Those of the options that have been read, for the Plan."""
        self._unknown = set(config.resolved.broken)

    @property
    def failed(self) -> bool:
        return has_errors(self.diagnostics)

    def add(self, diagnostic: Diagnostic) -> None:
        """Reports values that do not go together, though each may be right."""
        if any(map(self.is_unknown, diagnostic.keys)):
            return
        located = self.config.locate(diagnostic)
        if all((seen.code, seen.keys) != (located.code, located.keys) for seen in self.diagnostics):
            self.diagnostics.append(located)

    def reject(self, diagnostic: Diagnostic) -> None:
        """Reports a value that is wrong in itself."""
        self.add(diagnostic)
        self.mark_unknown(diagnostic.keys[0])

    def mark_unknown(self, key: str) -> None:
        self._unknown.add(self.config.canonical(key))

    def is_unknown(self, key: str) -> bool:
        """Whether a value is at fault, or is made from one that is."""
        sources = self.config.sources(self.config.canonical(key)) if self._unknown else []
        return any(under(source, unknown) for source in sources for unknown in self._unknown)

    def is_valid(self, section: str) -> bool:
        """Whether everything in a section is known."""
        inside = self.config.canonical(section)
        return not self.is_unknown(section) and not any(under(k, inside) for k in self._unknown)

    @contextmanager
    def catching(self, section: str) -> Iterator[None]:
        """Reports what a component's rule raises, and goes on after the block."""
        try:
            yield
        except Fault as fault:
            for diagnostic in fault.diagnostics:
                self.add(diagnostic.within(section))
