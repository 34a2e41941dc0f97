"""Rearranges a table's columns for the readers: by policy, and into `obs` and `new_obs`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shapewright.dataset import OBS_COLUMNS, DataFile, Place, Rows
from shapewright_plugins.datasets.packing import unpack

END_FLAGS = ("dones", "terminateds", "truncateds")
BOUNDARIES = (*END_FLAGS, "episode_starts", "eps_id")
"""The names of the columns from which episode boundaries can be told."""


def nested_rows(column: Any) -> Any:
    """Transposes a dict or a tuple of columns into a list of dicts. A plain column is unchanged."""
    if isinstance(column, tuple):
        column = {str(index): entry for index, entry in enumerate(column)}
    if not isinstance(column, Mapping):
        return column
    rows = zip(*map(nested_rows, column.values()), strict=True)
    return [dict(zip(column, row, strict=True)) for row in rows]


def split_by_policy(
    file: DataFile, columns: dict[str, Any], start: int, count: int, names: Sequence[str]
) -> Iterator[Rows]:
    """Yields a `Rows` for each `policy_id` in `columns`, which hold `count` rows of a file.

    `start` is the first row's index in the file, and `names` lists all the file's columns.
    """
    members: dict[str | None, list[int]] = {}
    for row, policy in enumerate(columns.pop(file.name_of("policy_id"), [None] * count)):
        members.setdefault(None if policy is None else str(policy), []).append(row)
    for policy, rows in members.items():
        selected = {name: _take(column, rows) for name, column in columns.items()}
        places = [(None, start + row + 1) for row in rows]
        for name, column in selected.items():
            if isinstance(column[0], str | dict):
                pairs = zip(column, places, strict=True)
                selected[name] = [unpack(file, name, value, place) for value, place in pairs]
        yield Rows(policy, selected, places, names=names)


def _take(column: Any, rows: list[int]) -> Any:
    if isinstance(column, list):
        return [column[row] for row in rows]
    return column[rows].tolist() if column.ndim == 1 else column[rows]


def columns_without_next(matched: Mapping[str, str]) -> list[str]:
    """Returns the observation columns of a file, such as `obs`, that lack a next-step `new_*`."""
    return [name for name in OBS_COLUMNS if name in matched and f"new_{name}" not in matched]


def step_rows(
    file: DataFile, name: str, count: int, boundaries: Mapping[str, Any], steps: int, place: Place
) -> NDArray[Any]:
    """Returns the index of each step's `obs` in a column that has T + 1 entries per episode.

    Two episodes of 2 steps give `[0, 1, 3, 4]`. The column `name` has `count` entries, and
    `boundaries` holds the file's done flags, start flags and episode ids.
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
