"""Runs' folders to a page, figures and tables. It reads their files and loads no torch."""

from shapewright.reporting.text import plain
from shapewright.reporting.writing import Written, write_report

__all__ = ["Written", "plain", "write_report"]
