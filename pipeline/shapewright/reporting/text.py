"""Formats text and numbers for display."""

from math import floor, log10

from shapewright.diagnostics.render import printable


def plain(text: str) -> str:
    """Escapes control characters, and the bytes of a file name that are not UTF-8."""
    return printable(text).encode(errors="backslashreplace").decode()


def rounded(value: float, largest: float) -> str:
    """Formats a table cell with the decimals that give the column's `largest` four digits."""
    if not 1e-3 <= largest < 1e9 or 0 < abs(value) < largest / 1e3:
        return f"{value:.3g}"
    return f"{value:,.{max(0, 3 - floor(log10(largest)))}f}"
