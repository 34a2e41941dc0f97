"""Observations that include each episode's final one, and so have more rows than the steps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shapewright.dataset import DataFile
from shapewright.dataset.columns import CARRIED
from shapewright.diagnostics.data_codes import DATA_DIFFERS
from shapewright.envs.values import Array

END_FLAGS = ("dones", "terminateds", "truncateds")
BOUNDARIES = (*END_FLAGS, "episode_starts", "eps_id")
"""The columns with a value for each step that show where episodes start."""


def may_have_finals(chosen: Mapping[str, str]) -> list[str]:
    """Returns the observation-like columns that a file has without their `new_` twins."""
    return [column for column in CARRIED if column in chosen and f"new_{column}" not in chosen]


def episode_starts(columns: Mapping[str, Any], steps: int) -> Array:
    """Flags each episode's first step, from those of the `BOUNDARIES` that have a value a step."""
    starts: Array = np.arange(steps) == 0
    for column, given in columns.items():
        values = np.asarray(given, object).ravel()
        if len(values) != steps:
            continue  # its length or shape is refused later
        if column == "eps_id":
            starts[1:] |= values[1:] != values[:-1]
        elif column == "episode_starts":
            starts |= values == 1
        else:
            starts[1:] |= values[:-1] == 1
    return starts


def places_before_steps(
    file: DataFile, name: str, count: int, starts: Array, *place: int | None
) -> Array:
    """Returns which of a column's `count` rows precedes each step. The row after it follows it."""
    steps, episodes = len(starts), int(starts.sum())
    if count != steps + episodes:
        message = (
            f"`{name}` has {count:,} rows, but there are {steps:,} steps, "
            f"or {steps + episodes:,} with a final observation for each episode"
        )
        fix = "mark where each episode ends, or give each step's next observation as `new_obs`"
        raise file.fault(message, *place, code=DATA_DIFFERS, help=fix)
    places: Array = np.arange(steps) + starts.cumsum() - 1
    return places
