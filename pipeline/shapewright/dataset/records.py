"""Stores each dataset row as a record: an entry of a numpy array with a field for each key.

A row's ids, flags and place in its file are kept apart from it, in a `METADATA` array.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from shapewright.envs.values import Array
from shapewright.shapes.keys import following, group_of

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
"""The dtype of the arrays called `meta`: a dataset row's ids, step, flags and place in a file."""
_CHUNK_BYTES = 8 * 2**20

Selection = tuple[str, Array]
"""Some dataset rows of one group: `(group name, indices into the group's records)`."""


@dataclass(eq=False)
class RowError(Exception):
    """Raised for a row that contradicts others. The loader adds the row's file and line."""

    meta: Array
    message: str
    help: str | None = None


def is_done(meta: Array) -> Array:
    return np.asarray(meta["terminated"] | meta["truncated"])


def adjacent_pairs(order: Array, *columns: Array) -> tuple[Array, Array]:
    """Returns index arrays `(earlier, later)` of consecutive rows with equal `columns` values.

    `order` is the row indices, sorted. This pairs, for example, an agent's step with its next step.
    """
    is_equal = np.all([np.diff(column[order]) == 0 for column in columns], 0)
    return order[:-1][is_equal], order[1:][is_equal]


class Records:
    """A dataset's converted rows. `array_of(group)` is a structured array with a field per key."""

    def __init__(self, dtypes: Mapping[str, np.dtype], array_of: Callable[[str], Array]) -> None:
        self._array_of = array_of
        self.chunks = partial(chunked, item_bytes=max(dtype.itemsize for dtype in dtypes.values()))
        keys = {group: dtype.names or () for group, dtype in dtypes.items()}
        self.obs_keys = {g: [key for key in keys[g] if following(key) in keys[g]] for g in keys}
        """For each group, the keys with a `next.` value too: observations, masks and state."""
        self.state_keys = [key for key in next(iter(self.obs_keys.values())) if not group_of(key)]

    def take(self, group: str, rows: Array) -> Array:
        """Returns the group's rows at these indices, in a 1-D array. Indices of -1 are skipped."""
        return np.asarray(self._array_of(group)[rows[rows >= 0]])

    def set_next(self, target: Selection, source: Selection, keys: Sequence[str]) -> None:
        """Copies each key of the source records to `next.KEY` of the target records."""
        (group, rows), (source_group, source_rows) = target, source
        for part in self.chunks(len(rows)):
            targets, sources = self._array_of(group), self._array_of(source_group)
            for key in keys:
                targets[following(key)][rows[part]] = sources[key][source_rows[part]]

    def equal(self, left: Selection, right: Selection, keys: Mapping[str, str]) -> Array:
        """Compares two lists of dataset rows pairwise, and returns one bool for each pair.

        It is True if, for every `a: b` in `keys`, the left row's `a` equals the right row's `b`.
        """
        result = np.ones(len(left[1]), bool)
        if not keys:
            return result
        for part in self.chunks(len(result)):
            lefts, rights = (self.take(group, rows[part]) for group, rows in (left, right))
            for left_key, right_key in keys.items():
                result[part] &= equal_rows(lefts[left_key], rights[right_key])
        return result

    def continues(self, group: str, rows: Array, later: Array, keys: Sequence[str]) -> Array:
        """Returns whether every `next.KEY` of dataset row `rows[i]` equals `KEY` of `later[i]`."""
        return self.equal((group, rows), (group, later), {following(key): key for key in keys})


def chunked(count: int, item_bytes: int) -> Iterator[Array]:
    """Yields `range(count)` in chunks whose items take a few megabytes."""
    size = max(1, _CHUNK_BYTES // item_bytes)
    for start in range(0, count, size):
        yield np.arange(start, min(start + size, count))


def equal_rows(left: Array, right: Array) -> Array:
    return np.asarray((left == right).all(tuple(range(1, left.ndim))))
