"""Runs' folders to a page, figures and tables. It reads their files and loads no torch."""

from shapewright.callable_package import make_callable
from shapewright.report.text import plain
from shapewright.report.writing import Written, write_report

__all__ = ["Written", "plain", "write_report"]

make_callable(__name__)
