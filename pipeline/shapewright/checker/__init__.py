"""Proves a config consistent and turns it into a Plan, with no torch and no env."""

from shapewright.checker.planning import Verdict, plan_config

__all__ = ["Verdict", "plan_config"]
