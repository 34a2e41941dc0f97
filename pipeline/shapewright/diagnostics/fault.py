"""The exception that carries diagnostics."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from shapewright.diagnostics.record import Diagnostic
from shapewright.diagnostics.render import as_text


class Fault(Exception):
    """An error in a config, an env or a batch. The command line shows it without a traceback."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n\n".join(as_text(diagnostic).plain for diagnostic in self.diagnostics)


class DivergedError(Fault):
    """Raised when training produces a NaN or an infinity."""


@contextmanager
def blaming(key: str, *notes: str) -> Iterator[None]:
    """Re-raises a Fault from the block so that it points at the config key `key`, with `notes`."""
    try:
        yield
    except Fault as fault:
        moved = (replace(d, keys=(key,), notes=(*d.notes, *notes)) for d in fault.diagnostics)
        raise Fault(*moved) from fault.__cause__
