"""Writes a page, figures and tables from the files of runs. Imports no torch."""

from shapewright.reporting.writing import Written, write_report

__all__ = ["Written", "write_report"]
