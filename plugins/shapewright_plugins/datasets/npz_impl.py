"""numpy's `.npz`, with an array for each column. It is read in blocks, and no pickle is loaded."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from math import prod
from typing import IO, Any, Literal

import numpy as np
from numpy.lib import format as npy

from shapewright.dataset import Block, DataFile
from shapewright.diagnostics.data_codes import DATA_DIFFERS
from shapewright.envs.values import Array
from shapewright.shapes.keys import under
from shapewright_plugins.datasets.episodes_impl import (
    BOUNDARIES,
    END_FLAGS,
    episode_starts,
    may_have_finals,
    places_before_steps,
)
from shapewright_plugins.datasets.values_impl import POLICY, by_policy, rows_of_leaves

_BLOCK_ROWS, _BLOCK_BYTES = 1024, 8 * 2**20
_LENGTHS = "episode_lengths"
_SPLITS = ("indices", "episode_ends", _LENGTHS)
"""Arrays with an entry for each episode. imitation's `indices` has the rows that start one."""


class _Column:
    """One array of the archive, whose rows are read in order."""

    def __init__(self, file: DataFile, name: str, stream: IO[bytes]) -> None:
        is_first = npy.read_magic(stream) == (1, 0)
        header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        self._shape, is_by_columns, self._dtype = header(stream)
        if self._dtype.hasobject:
            fix = "save arrays of numbers, and a Dict's leaves as `obs.NAME`"
            raise file.fault(f"`{name}` holds Python objects, which are not loaded", help=fix)
        if not self._shape:
            raise file.fault(f"`{name}` is one value, and not an array of rows")
        self.row_bytes = prod(self._shape[1:]) * self._dtype.itemsize
        self._file, self._name, self._stream, self._position = file, name, stream, 0
        self._whole: Array | None = None
        self.places: Array | None = None
        """The row that is read for each step, if not all rows are read."""
        if is_by_columns:  # as the array of a transpose or of a DataFrame is
            self._whole = self._read(len(self), "F")

    def __len__(self) -> int:
        return self._shape[0] if self.places is None else len(self.places)

    def __getitem__(self, steps: slice) -> Array:
        start, stop, _ = steps.indices(len(self))
        rows = np.arange(start, stop) if self.places is None else self.places[steps]
        if self._whole is not None:
            return self._whole[rows]
        rows = rows - self._position
        count = int(rows.max(initial=-1)) + 1
        self._position += count
        return self._read(count)[rows]

    def _read(self, count: int, order: Literal["C", "F"] = "C") -> Array:
        if (size := count * self.row_bytes) > self._file.unpack_limit:
            message = f"`{self._name}` needs {size:,} bytes at once, beyond `dataset.unpack_limit`"
            raise self._file.fault(message, help="raise that, or save `np.ascontiguousarray` of it")
        flat = np.frombuffer(self._stream.read(size), self._dtype)
        return flat.reshape(count, *self._shape[1:], order=order)


_Columns = dict[str, _Column | Array]


def read(file: DataFile) -> Iterator[Block]:
    try:
        with zipfile.ZipFile(file.path) as archive, ExitStack() as streams:
            stems = {member.removesuffix(".npy"): member for member in archive.namelist()}
            known = {*file.columns, file.name_of(POLICY)}
            members = {n if n in known else n.replace("/", "."): own for n, own in stems.items()}
            chosen = file.chosen({*members, *(name.partition(".")[0] for name in members)})
            wanted = {*chosen.values(), file.name_of(POLICY)}

            def opened(name: str) -> _Column:
                return _Column(file, name, streams.enter_context(archive.open(members[name])))

            columns: _Columns = {
                name: opened(name)
                for name in members
                if name in wanted or name.partition(".")[0] in wanted
            }
            file.require_any(columns, list(members))
            unread = [name for name in members if name not in columns]
            if chosen.get("actions") in columns:
                steps = len(columns[chosen["actions"]])
                for name in _SPLITS:
                    is_wanted = name in unread and not {name, "*"}.intersection(file.ignored)
                    # With an entry for each step, the others are row numbers or flags.
                    if is_wanted and (len(array := opened(name)) != steps or name == _LENGTHS):
                        _add_episodes(columns, chosen, _starts(file, name, array[:], steps))
                        unread.remove(name)
                _split_finals(file, columns, chosen, steps, opened)
            yield from _blocks(file, columns, [*columns, *unread])
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise file.fault(f"it is not a whole `.npz` file: {str(error)[:120]}") from None


def _starts(file: DataFile, name: str, values: Array, steps: int) -> Array:
    """Flags each episode's first step, from one of the `_SPLITS`."""
    if values.ndim == 1 and values.dtype.kind in "iuf" and np.isfinite(values).all():
        splits = np.r_[0, values.cumsum() if name == _LENGTHS else values]
        is_rising = (np.diff(splits, append=steps) >= 0).all()
        if is_rising and not (splits % 1).any() and (name != _LENGTHS or splits[-1] == steps):
            return np.isin(np.arange(steps), splits)
    message = f"`{name}` does not split the {steps:,} steps into episodes"
    fix = "if it means something else, list it in `dataset.ignore_columns`"
    raise file.fault(message, code=DATA_DIFFERS, help=fix)


def _add_episodes(columns: _Columns, chosen: dict[str, str], starts: Array) -> None:
    """Adds the start flags, and moves a flag of each episode to that episode's last step."""
    columns.setdefault(chosen.setdefault("episode_starts", "episode_starts"), starts)
    for name in (chosen[column] for column in END_FLAGS if chosen.get(column) in columns):
        if len(columns[name]) == starts.sum():
            per_episode = columns[name][:]
            flags = np.zeros((len(starts), *per_episode.shape[1:]), per_episode.dtype)
            flags[np.roll(starts, -1)] = per_episode
            columns[name] = flags


def _split_finals(
    file: DataFile,
    columns: _Columns,
    chosen: Mapping[str, str],
    steps: int,
    opened: Callable[[str], _Column],
) -> None:
    """Reads observations that include each episode's final one twice: as `obs` and `new_obs`."""
    for column in may_have_finals(chosen):
        for name, values in list(columns.items()):
            if not under(name, chosen[column]) or len(values) <= steps:
                continue
            flags = {c: columns[chosen[c]][:] for c in BOUNDARIES if chosen.get(c) in columns}
            columns |= {chosen[c]: whole for c, whole in flags.items()}  # a stream is read once
            places = places_before_steps(file, name, len(values), episode_starts(flags, steps))
            before, after = opened(name), opened(name)
            before.places, after.places = places, places + 1
            columns |= {name: before, f"new_{column}{name.removeprefix(chosen[column])}": after}


def _blocks(file: DataFile, columns: _Columns, names: list[str]) -> Iterator[Block]:
    for name in columns:
        if (
            name not in file.columns
            and (whole := name.partition(".")[0]) != name
            and whole in columns
        ):
            raise file.fault(f"it has both `{whole}` and `{name}`", help="keep one of them")
    (first, total), *others = ((name, len(column)) for name, column in columns.items())
    for name, count in others:
        if count != total:
            raise file.fault(f"`{name}` has {count:,} rows, but `{first}` has {total:,}")
    row_bytes = sum(column.row_bytes for column in columns.values() if isinstance(column, _Column))
    most_bytes = min(_BLOCK_BYTES, file.unpack_limit // 2)  # final observations may double a read
    size = max(1, min(_BLOCK_ROWS, most_bytes // max(1, row_bytes)))
    for start in range(0, total, size):
        count = min(size, total - start)
        found: dict[str, Any] = {}
        for name, column in columns.items():
            *path, leaf = [name] if name in file.columns else name.split(".")
            node = found
            for part in path:
                node = node.setdefault(part, {})
            node[leaf] = column[start : start + count]
        listed = {name: rows_of_leaves(value) for name, value in found.items()}
        yield Block(list(by_policy(file, listed, start, count, names)), (start + count) / total)
