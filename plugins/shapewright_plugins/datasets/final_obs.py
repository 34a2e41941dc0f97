"""Splits observations that include each episode's final observation into `obs` and `new_obs`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shapewright.dataset import OBS_COLUMNS, DataFile, Place

END_FLAGS = ("dones", "terminateds", "truncateds")
BOUNDARIES = (*END_FLAGS, "episode_starts", "eps_id")
"""The per-step columns that show where episodes start."""


def columns_without_next(matched: Mapping[str, str]) -> list[str]:
    """Returns the `OBS_COLUMNS` that a file has, but without their `new_` column."""
    return [name for name in OBS_COLUMNS if name in matched and f"new_{name}" not in matched]


def step_rows(
    file: DataFile, name: str, count: int, boundaries: Mapping[str, Any], steps: int, place: Place
) -> NDArray[Any]:
    """Returns the row of each step's observation, in a column `name` of `count` rows.

    The following row is the step's next observation. `boundaries` holds the file's `BOUNDARIES`.
    """
    starts = np.arange(steps) == 0
    for column, rows in boundaries.items():
        values = np.asarray(rows, object).ravel()
        if len(values) != steps:
            continue  # a later check reports the wrong length or shape
        if column == "eps_id":
            starts[1:] |= values[1:] != values[:-1]
        elif column == "episode_starts":
            starts |= values == 1
        else:
            starts[1:] |= values[:-1] == 1
    if count != (expected := steps + int(starts.sum())):
        message = (
            f"`{name}` has {count:,} rows, but there are {steps:,} steps, "
            f"or {expected:,} with a final observation for each episode"
        )
        fix = "mark where each episode ends, or give each step's next observation as `new_obs`"
        raise file.mismatch(message, place, fix)
    return np.asarray(np.arange(steps) + starts.cumsum() - 1)
