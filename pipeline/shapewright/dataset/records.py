"""Stores converted rows as records: numpy structs with a field for each key of the row's group."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from shapewright.dataset.columns import GroupColumns
from shapewright.envs.values import Array
from shapewright.shapes.keys import following, group_of

_CHUNK_BYTES = 8 * 2**20

Selection = tuple[str, Array]
"""A group, and indices of its records."""


class Records:
    """The records of all groups. `array_of(group)` returns an array in memory or a mapped file."""

    def __init__(
        self, groups: Mapping[str, GroupColumns], array_of: Callable[[str], Array]
    ) -> None:
        self._array_of = array_of
        self.row_bytes = max(columns.dtype.itemsize for columns in groups.values())
        self.obs_keys = {group: columns.obs_keys for group, columns in groups.items()}
        self.state_keys = [key for key in next(iter(self.obs_keys.values())) if not group_of(key)]
        self.first = {key: row for columns in groups.values() for key, row in columns.first.items()}

    def take(self, group: str, rows: Array) -> Array:
        """Returns the records at these indices as a flat array. Negative indices are skipped."""
        return np.asarray(self._array_of(group)[rows[rows >= 0]])

    def set_next(self, target: Selection, source: Selection, keys: Sequence[str]) -> None:
        """Copies each key of the source records to `next.KEY` of the target records."""
        (group, rows), (source_group, source_rows) = target, source
        for part in chunked(len(rows), self.row_bytes):
            targets, sources = self._array_of(group), self._array_of(source_group)
            for key in keys:
                targets[following(key)][rows[part]] = sources[key][source_rows[part]]

    def equal(self, left: Selection, right: Selection, keys: Mapping[str, str]) -> Array:
        """Compares records pairwise. `keys` maps each key on the left to a key on the right."""
        result = np.ones(len(left[1]), bool)
        if not keys:
            return result
        for part in chunked(len(result), self.row_bytes):
            lefts, rights = (self.take(group, rows[part]) for group, rows in (left, right))
            for left_key, right_key in keys.items():
                result[part] &= equal_rows(lefts[left_key], rights[right_key])
        return result

    def continues(self, group: str, rows: Array, later: Array, keys: Sequence[str]) -> Array:
        """Flags the `rows` whose `next.KEY` equals `KEY` of the `later` rows, for all keys."""
        return self.equal((group, rows), (group, later), {following(key): key for key in keys})


def chunked(count: int, item_bytes: int) -> Iterator[Array]:
    """Yields `range(count)` in chunks whose items take a few megabytes."""
    size = max(1, _CHUNK_BYTES // item_bytes)
    for start in range(0, count, size):
        yield np.arange(start, min(start + size, count))


def equal_rows(left: Array, right: Array) -> Array:
    return np.asarray((left == right).all(tuple(range(1, left.ndim))))
