"""Checking and running, for Python callers and for the command line."""

from shapewright.api.checking import Report, check
from shapewright.api.job import Result
from shapewright.api.running import resume, run
from shapewright.api.trained import load

__all__ = ["Report", "Result", "check", "load", "resume", "run"]
