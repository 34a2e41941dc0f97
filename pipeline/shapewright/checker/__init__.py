"""Checks a config and turns it into a Plan, without importing torch or building an env."""

from shapewright.checker.planning import plan_config
from shapewright.checker.verdict import Verdict

__all__ = ["Verdict", "plan_config"]
