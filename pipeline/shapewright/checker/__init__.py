"""Proves a config consistent and turns it into a Plan, with no torch and no env."""

from importlib import import_module
from typing import Any

from shapewright.checker.planning import Verdict, plan_config

__all__ = ["Verdict", "check_config", "plan_config"]


def __getattr__(name: str) -> Any:
    """The first release had `check_config` here. It reads datasets, so its home is in `jobs`."""
    if name != "check_config":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("shapewright.jobs.checking").check_config
