"""What is wrong, where, and what to change: one record type and its renderings."""

from shapewright.diagnostics import module_codes, run_codes
from shapewright.diagnostics.fault import Fault
from shapewright.diagnostics.record import CODES, Code, Diagnostic, Origin, Severity, Size
from shapewright.diagnostics.wording import listing, offer

__all__ = [
    "CODES",
    "Code",
    "Diagnostic",
    "Fault",
    "Origin",
    "Severity",
    "Size",
    "listing",
    "module_codes",
    "offer",
    "run_codes",
]
