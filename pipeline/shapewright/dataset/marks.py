"""What is kept in memory of every row: where it belongs, where it came from, and its flags."""

from typing import Protocol

import numpy as np

from shapewright.diagnostics import Fault
from shapewright.envs.values import Array

UNKNOWN = -1
POSITIONS = ("t", "agent_index", "seat", "group_size")
"""Columns of whole numbers, which a mark holds as they are."""
PLACE = ("line", "row", "item")
MARK = np.dtype(
    [
        *((name, np.int64) for name in ("episode", *POSITIONS, *PLACE)),
        *((name, np.int32) for name in ("file", "group", "agent_id")),
        *((name, bool) for name in ("terminated", "truncated", "has_id", "is_absent", "is_turn")),
        *((name, bool) for name in ("is_start", "lacks_ends", "lacks_next", "is_next_unknown")),
    ]
)
"""`episode` and `agent_id` number the ids. `is_turn` flags a row that spans an agent's turn, from
its move to its next one, and `is_absent` one that holds only the reward of a dead agent. One that
`lacks_next` came without `new_obs`, and one that `lacks_ends` without a termination flag.
`is_next_unknown` flags a row whose next observation is needed and cannot be derived."""


class Blame(Protocol):
    """A function that makes the Fault for a row, from its mark."""

    def __call__(self, mark: Array, message: str, help: str | None = None) -> Fault: ...


def neighbours(order: Array, *columns: Array) -> tuple[Array, Array]:
    """Returns the pairs of rows that are adjacent in `order` and agree in all the columns."""
    is_alike = np.all([np.diff(each[order]) == 0 for each in columns], 0)
    return order[:-1][is_alike], order[1:][is_alike]
