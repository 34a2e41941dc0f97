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
    defaults = stored_defaults(stored.defaults, stored.config)
    if "renormalize" not in stored.defaults.get("buffer", {}):
        # The stored observations can be converted back only if no other transform followed.
        types = _transform_types(stored.config)
        last = set(dropwhile(lambda name: name != "normalize", types))
        defaults["buffer"]["renormalize"] |= last == {"normalize"} and "torchrl" not in types
    return replace(config, defaults=defaults)


def stored_defaults(recorded: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns an old run's defaults by section: `recorded`, plus old values for newer options."""
    algorithm = config.get("algorithm")
    is_ppo = isinstance(algorithm, Mapping) and algorithm.get("type") == "ppo"
    is_replayed = not (is_ppo or config.get("dataset"))
    was_stale = is_replayed and {"normalize", "torchrl", None} & {*_transform_types(config)}
    before = _BEFORE_THE_OPTION | {"buffer": {"renormalize": not was_stale}}
    recorded = recorded or json.loads(_FIRST_DEFAULTS.read_bytes())
    return {
        name: {**before.get(name, {}), **recorded.get(name, {})} for name in (*recorded, *before)
    }


def _transform_types(config: Mapping[str, Any]) -> list[str | None]:
    """Returns each transform's `type`, or None where an unresolved `${oc.env:...}` hides it."""
    items = config.get("transforms") or ()
    types = [item["type"] if isinstance(item, Mapping) else "${" for item in items]
    return [None if "${" in name else name for name in types]
