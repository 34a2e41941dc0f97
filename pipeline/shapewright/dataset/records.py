"""The converted rows of a dataset, which wait in a file or in memory for each group."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from shapewright.dataset.columns import Columns
from shapewright.envs.values import Array
from shapewright.shapes.keys import following, group_of

_CHUNK_BYTES = 8 * 2**20


class Records:
    """Every group's records. `array_of` gives those of one group."""

    def __init__(self, columns: Mapping[str, Columns], array_of: Callable[[str], Array]) -> None:
        self._array_of = array_of
        self.bytes = max(each.dtype.itemsize for each in columns.values())
        self.carried = {group: each.carried for group, each in columns.items()}
        """Each group's keys that have a `next` twin, the state's among them."""
        self.state = [key for key in next(iter(self.carried.values())) if group_of(key) is None]
        self.first = {key: row for each in columns.values() for key, row in each.first.items()}

    def __call__(self, group: str, rows: Array) -> Array:
        """Returns the records of these numbers, in one flat array. A number of -1 is left out."""
        return np.asarray(self._array_of(group)[rows[rows >= 0]])

    def continue_with(
        self, ours: tuple[str, Array], theirs: tuple[str, Array], keys: Sequence[str]
    ) -> None:
        """Sets the `next` twins of the keys in our records to the values in their records.

        Each side is a group and the numbers of its records.
        """
        (group, rows), (other, later) = ours, theirs
        for part in chunked(len(rows), self.bytes):
            records, sources = self._array_of(group), self._array_of(other)
            for key in keys:
                records[following(key)][rows[part]] = sources[key][later[part]]

    def agree(
        self, ours: tuple[str, Array], theirs: tuple[str, Array], keys: Iterable[tuple[str, str]]
    ) -> Array:
        """Returns whether pairs of records hold the same values under each pair of keys.

        Each side is a group and the numbers of its records.
        """
        result, keys = np.ones(len(ours[1]), bool), list(keys)
        for part in chunked(len(result), self.bytes) if keys else ():
            one, other = (self(group, rows[part]) for group, rows in (ours, theirs))
            for key, twin in keys:
                result[part] &= same(one[key], other[twin])
        return result


def chunked(count: int, bytes_each: int) -> Iterator[Array]:
    """Yields the numbers below `count`, a few megabytes' worth at a time."""
    size = max(1, _CHUNK_BYTES // bytes_each)
    for start in range(0, count, size):
        yield np.arange(start, min(start + size, count))


def same(one: Array, other: Array) -> Array:
    """Returns whether each row of two arrays is equal."""
    return np.asarray((one == other).all(tuple(range(1, one.ndim))))
