"""Proves a config consistent and turns it into a Plan, with no torch and no env."""

from shapewright.checker.planning import Verdict, check_config

__all__ = ["Verdict", "check_config"]
