"""The exception that carries diagnostics."""

from shapewright.diagnostics.record import Diagnostic
from shapewright.diagnostics.render import as_text


class Fault(Exception):
    """A mistake in a config, an env or a batch. The command line shows it without a traceback."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n\n".join(as_text(diagnostic).plain for diagnostic in self.diagnostics)
