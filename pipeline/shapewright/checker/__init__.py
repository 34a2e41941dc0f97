"""Checks a config and turns it into a Plan, without importing torch or building an env."""

from shapewright.checker.planning import Verdict, plan_config

__all__ = ["Verdict", "plan_config"]
