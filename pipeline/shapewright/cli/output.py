"""Prints tables and diagnostics to the terminal."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

from shapewright.diagnostics import Diagnostic
from shapewright.diagnostics.render import as_text, printable


def console(*, stderr: bool = False) -> Console:
    """Returns a console that does not interpret markup or wrap long lines."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def aligned(rows: Sequence[Sequence[str | Text]], indent: str = "") -> list[Text]:
    """Returns the lines of a table. Unlike `rich.Table`, never wraps a cell."""
    cells = [[Text(printable(c)) if isinstance(c, str) else c for c in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    lines = [Text(indent) for _ in cells]
    for line, row in zip(lines, cells, strict=True):
        for cell, width in zip(row, widths, strict=True):
            line.append_text(cell).append(" " * (width - cell.cell_len + 2))
        line.rstrip()
    return lines


def show_diagnostics(diagnostics: Iterable[Diagnostic], *, stderr: bool) -> None:
    for diagnostic in diagnostics:
        console(stderr=stderr).print(as_text(diagnostic), end="\n\n")


def warn(diagnostic: Diagnostic) -> None:
    show_diagnostics([diagnostic], stderr=True)
