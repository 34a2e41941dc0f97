"""Checking and running, for Python callers and for the command line."""

from shapewright.api.checking import Report, check
from shapewright.api.running import Result, run

__all__ = ["Report", "Result", "check", "run"]
