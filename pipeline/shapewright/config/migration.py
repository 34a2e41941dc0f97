"""Gives a stored run's config the defaults that it had, whichever version wrote it."""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path
from typing import Any

from shapewright.config.composed import Config
from shapewright.plan import Plan

_FIRST_DEFAULTS = Path(__file__).with_name("first_defaults.json")
"""The JSON file of the first release's option defaults, which its Plans did not record."""

_BEFORE_THE_OPTION: dict[str, dict[str, Any]] = {
    "buffer": {"renormalize": False},
    "dataset": {"ignore_columns": ["*"], "check_continuity": False},
    "env": {
        "time_limit": None,
        "action_bounds": "declared",
        "metric_defaults": {"of": "agent", "missing": "skip"},
        "sides": None,
    },
    "algorithm.ddpg": {"critic_actions": "group", "teammate_actions": "current"},
    "algorithm.q_learning": {"double_q": None},
    "algorithm.sac": {"critic_actions": "group"},
    "eval": {"sample": False, "seed": 0},
    "policies.frozen": {"sample": False, "allow_other_wrappers": True},
}
"""For each option added later, the value that gives what runs did before the option existed."""


def migrated(config: Config, stored: Plan) -> Config:
    """Returns a stored run's config, set to use the defaults that applied when the run began."""
    defaults = stored_defaults(stored.defaults)
    if "renormalize" not in stored.defaults.get("buffer", {}):
        # The stored observations can be converted back only if no other transform followed.
        types = [item["type"] for item in stored.config.get("transforms") or ()]
        last = list(dropwhile(lambda name: name != "normalize", types))
        defaults["buffer"]["renormalize"] = set(last) == {"normalize"} and "torchrl" not in types
    return replace(config, defaults=defaults)


def stored_defaults(recorded: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Returns an old run's defaults by section: `recorded`, plus old values for newer options."""
    recorded = recorded or json.loads(_FIRST_DEFAULTS.read_bytes())
    return {
        section: {**_BEFORE_THE_OPTION.get(section, {}), **recorded.get(section, {})}
        for section in (*recorded, *_BEFORE_THE_OPTION)
    }
