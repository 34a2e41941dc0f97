"""The metadata that stays in memory for every row: its ids, its place in a file and its flags."""

from dataclasses import dataclass

import numpy as np

from shapewright.envs.values import Array

UNKNOWN = -1
INTEGER_COLUMNS = ("t", "agent_index", "seat", "group_size")
PLACE = ("line", "row", "item")
_FLAGS = (
    *("terminated", "truncated", "episode_starts"),
    "has_id",  # the file gives an `eps_id`
    "is_absent",  # the row holds only the reward of a dead agent
    "is_turn",  # the row spans from its agent's move to that agent's next move
    "lacks_ends",  # the file gives no termination flag
    "lacks_next",  # the file gives no `new_obs`
    "is_next_unknown",  # the next observation is needed, and cannot be derived
)
METADATA = np.dtype(
    [(name, np.int64) for name in ("episode", *INTEGER_COLUMNS, *PLACE)]
    + [(name, np.int32) for name in ("file", "group", "agent_id")]
    + [(name, bool) for name in _FLAGS]
)
"""The dtype of the arrays called `meta`. `episode` and `agent_id` hold numbers from an IdTable."""


@dataclass(eq=False)
class RowError(Exception):
    """Raised for a row that contradicts others. The loader adds the row's file and line."""

    meta: Array
    message: str
    help: str | None = None


def is_done(meta: Array) -> Array:
    """Flags the rows that are terminated or truncated."""
    return np.asarray(meta["terminated"] | meta["truncated"])


def adjacent_pairs(order: Array, *columns: Array) -> tuple[Array, Array]:
    """Returns the pairs of rows that are adjacent in `order` and equal in all the columns."""
    is_equal = np.all([np.diff(column[order]) == 0 for column in columns], 0)
    return order[:-1][is_equal], order[1:][is_equal]
