"""Diagnostics: records of what is wrong, where, and how to fix it."""

from shapewright.diagnostics import run_codes  # noqa: F401 (registers the codes)
from shapewright.diagnostics.fault import Fault
from shapewright.diagnostics.record import CODES, Code, Diagnostic, Origin, Size
from shapewright.diagnostics.wording import listing, suggest

__all__ = ["CODES", "Code", "Diagnostic", "Fault", "Origin", "Size", "listing", "suggest"]
