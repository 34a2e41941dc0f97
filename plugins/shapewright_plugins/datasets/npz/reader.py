"""Reads a NumPy archive that has an array for each column, in blocks and without pickles."""

import json
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import repeat, zip_longest
from math import prod
from typing import IO, Any, Literal

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from shapewright.dataset import Block, DataFile
from shapewright.shapes.keys import subtree, under
from shapewright_plugins.datasets import tables
from shapewright_plugins.datasets.npz.writer import GROUPS_KEY, VERSION_KEY

_BLOCK_ROWS, _BLOCK_BYTES = 1024, 8 * 2**20
_LENGTHS = "episode_lengths"
_EPISODE_ARRAYS = ("indices", "episode_ends", _LENGTHS)
"""Names of arrays that give episode boundaries, as start rows, end rows or episode lengths."""


class _StreamedArray:
    """One array of the archive. Its slices must be read in order, and only once."""

    def __init__(self, file: DataFile, name: str, stream: IO[bytes]) -> None:
        is_version_1 = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        self._shape, is_fortran, self._dtype = read_header(stream)
        if self._dtype.hasobject:
            fix = "save arrays of numbers, and a Dict's leaves as `obs.NAME`"
            raise file.fault(f"`{name}` holds Python objects, which are not loaded", help=fix)
        if not self._shape:
            raise file.fault(f"`{name}` is one value, and not an array of rows")
        self.row_bytes = prod(self._shape[1:]) * self._dtype.itemsize
        self._file, self._name, self._stream, self._position = file, name, stream, 0
        self.rows: NDArray[Any] | None = None
        """Each step's index in the array, to skip episodes' extra observations. None: no skips."""
        # A transpose or a DataFrame is saved column by column, so its rows cannot be streamed.
        self._whole = self._read(len(self), "F") if is_fortran else None

    def __len__(self) -> int:
        return self._shape[0] if self.rows is None else len(self.rows)

    def __getitem__(self, steps: slice) -> NDArray[Any]:
        rows = np.arange(*steps.indices(len(self))) if self.rows is None else self.rows[steps]
        if self._whole is not None:
            return self._whole[rows]
        rows = rows - self._position
        count = int(rows.max(initial=-1)) + 1
        self._position += count
        return self._read(count)[rows]

    def _read(self, count: int, order: Literal["C", "F"] = "C") -> NDArray[Any]:
        if (size := count * self.row_bytes) > self._file.unpack_limit:
            message = f"`{self._name}` needs {size:,} bytes at once, beyond `dataset.unpack_limit`"
            fix = "raise the limit, or save the array through `np.ascontiguousarray`"
            raise self._file.fault(message, help=fix)
        flat = np.frombuffer(self._stream.read(size), self._dtype)
        return flat.reshape(count, *self._shape[1:], order=order)


_Columns = dict[str, _StreamedArray | NDArray[Any]]
_Opener = Callable[[str], _StreamedArray]


def read(file: DataFile) -> Iterator[Block]:
    try:
        with zipfile.ZipFile(file.path) as archive, ExitStack() as stack:
            stems = {member.removesuffix(".npy"): member for member in archive.namelist()}
            if recording := _recording(archive):
                yield from _read_recording(file, archive, stack, stems, *recording)
            else:
                yield from _read_table(file, archive, stack, stems)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise file.fault(f"this is not a whole `.npz` file: {str(error)[:120]}") from None


def _recording(archive: zipfile.ZipFile) -> tuple[int, list[str]] | None:
    """Returns the format version and the groups if `shapewright record` wrote the archive."""
    with suppress(ValueError, TypeError, KeyError):
        header = json.loads(archive.comment)
        return int(header[VERSION_KEY]), list(map(str, header[GROUPS_KEY]))
    return None


def _read_recording(
    file: DataFile,
    archive: zipfile.ZipFile,
    stack: ExitStack,
    stems: Mapping[str, str],
    version: int,
    groups: list[str],
) -> Iterator[Block]:
    """Yields the groups' rows side by side, so that a file's first rows include every group."""
    readers = []
    for group in groups:
        prefix = f"{group}/" if groups[1:] else ""
        own = {name.removeprefix(prefix): stems[name] for name in stems if name.startswith(prefix)}
        readers.append(zip(repeat(group), _read_table(file, archive, stack, own)))
    for parts in zip_longest(*readers):
        blocks = list(filter(None, parts))
        rows = [
            replace(rows, policy=group, version=version)
            for group, block in blocks
            for rows in block.rows
        ]
        yield Block(rows, min(block.share for _, block in blocks))


def _read_table(
    file: DataFile, archive: zipfile.ZipFile, stack: ExitStack, stems: Mapping[str, str]
) -> Iterator[Block]:
    """Yields the rows of some of the archive's members. `stems` has them by their arrays' names."""
    exact = {*file.columns, file.name_of("policy_id")}
    members = {n if n in exact else n.replace("/", "."): stems[n] for n in stems}
    matched = file.match_columns({*members, *(name.partition(".")[0] for name in members)})
    needed = {*matched.values(), file.name_of("policy_id")}

    def open_array(name: str) -> _StreamedArray:
        return _StreamedArray(file, name, stack.enter_context(archive.open(members[name])))

    names = [name for name in members if needed & {name, name.partition(".")[0]}]
    file.require_any(names, list(members))
    columns: _Columns = {name: open_array(name) for name in names}
    unread = [name for name in members if name not in columns]
    if matched.get("actions") in columns:
        steps = len(columns[matched["actions"]])
        for name in _EPISODE_ARRAYS:
            is_usable = name in unread and not {name, "*"}.intersection(file.ignored)
            # With an entry for each step, `indices` and `episode_ends` mean something else.
            if is_usable and (len(array := open_array(name)) != steps or name == _LENGTHS):
                _add_starts(columns, matched, _episode_starts(file, name, array[:], steps))
                unread.remove(name)
        _split_final_obs(file, columns, matched, steps, open_array)
    yield from _blocks(file, columns, [*columns, *unread])


def _episode_starts(file: DataFile, name: str, values: NDArray[Any], steps: int) -> NDArray[Any]:
    """Returns `[steps]` bools, True at episode starts, from episode lengths or boundary indices."""
    if values.ndim == 1 and values.dtype.kind in "iuf" and np.isfinite(values).all():
        splits = np.r_[0, values.cumsum() if name == _LENGTHS else values]
        is_rising = (np.diff(splits, append=steps) >= 0).all()
        if is_rising and not (splits % 1).any() and (name != _LENGTHS or splits[-1] == steps):
            return np.isin(np.arange(steps), splits)
    fix = "if it means something else, list it in `dataset.ignore_columns`"
    raise file.mismatch(f"`{name}` does not split the {steps:,} steps into episodes", help=fix)


def _add_starts(columns: _Columns, matched: dict[str, str], starts: NDArray[Any]) -> None:
    """Adds the `episode_starts` column, and expands per-episode done flags to one per step."""
    columns.setdefault(matched.setdefault("episode_starts", "episode_starts"), starts)
    for name in (matched[c] for c in tables.END_FLAGS if matched.get(c) in columns):
        if len(columns[name]) == starts.sum():
            per_episode = columns[name][:]
            flags = np.zeros((len(starts), *per_episode.shape[1:]), per_episode.dtype)
            flags[np.roll(starts, -1)] = per_episode
            columns[name] = flags


def _split_final_obs(
    file: DataFile, columns: _Columns, matched: Mapping[str, str], steps: int, open_array: _Opener
) -> None:
    """Splits each column that has T + 1 observations per episode into `obs` and `new_obs`."""
    boundaries = {c: matched[c] for c in tables.BOUNDARIES if matched.get(c) in columns}
    for column in tables.columns_without_next(matched):
        for name, values in list(columns.items()):
            if not under(name, matched[column]) or len(values) <= steps:
                continue
            flags = {c: columns[source][:] for c, source in boundaries.items()}
            columns |= {matched[c]: array for c, array in flags.items()}  # a stream is read once
            rows = tables.step_rows(file, name, len(values), flags, steps, place=())
            obs, new_obs = open_array(name), open_array(name)
            obs.rows, new_obs.rows = rows, rows + 1
            columns |= {name: obs, f"new_{column}{name.removeprefix(matched[column])}": new_obs}


def _blocks(file: DataFile, columns: _Columns, names: list[str]) -> Iterator[Block]:
    roots = {name: name if name in file.columns else name.partition(".")[0] for name in columns}
    for name, root in roots.items():
        if root != name and root in columns:
            raise file.fault(f"the file has both `{root}` and `{name}`", help="keep one of them")
    (first, total), *others = ((name, len(column)) for name, column in columns.items())
    for name, count in others:
        if count != total:
            raise file.fault(f"`{name}` has {count:,} rows, but `{first}` has {total:,}")
    row_bytes = sum(c.row_bytes for c in columns.values() if isinstance(c, _StreamedArray))
    max_bytes = min(_BLOCK_BYTES, file.unpack_limit // 2)  # final observations may double a read
    size = max(1, min(_BLOCK_ROWS, max_bytes // max(1, row_bytes)))
    for start in range(0, total, size):
        count = min(size, total - start)
        arrays = {name: column[start : start + count] for name, column in columns.items()}
        trees = {root: subtree(arrays, root) for root in roots.values()}
        table = {name: tables.nested_rows(tree) for name, tree in trees.items()}
        rows = list(tables.split_by_policy(file, table, start, count, names))
        yield Block(rows, (start + count) / total)
