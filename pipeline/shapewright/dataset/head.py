"""What `check` learns from the first rows of a dataset. It needs no numpy."""

from shapewright.diagnostics import Diagnostic
from shapewright.plan import DatasetHead


class CheckedHead(DatasetHead):
    """The head of a dataset, with the warnings that its rows give rise to."""

    warnings: tuple[Diagnostic, ...] = ()
