"""numpy's `.npz`, with an array for each column. It is read in blocks, and no pickle is loaded."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from math import prod
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from shapewright.dataset import Block, DataFile
from shapewright_plugins.datasets.values_impl import POLICY, by_policy, rows_of_leaves

_BLOCK_ROWS, _BLOCK_BYTES = 1024, 8 * 2**20


class _Column:
    """One array of the archive, whose rows are read in order."""

    def __init__(self, file: DataFile, name: str, stream: IO[bytes]) -> None:
        is_first = npy.read_magic(stream) == (1, 0)
        header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        self.shape, is_by_columns, self._dtype = header(stream)
        if self._dtype.hasobject:
            fix = "save arrays of numbers, and a Dict's leaves as `obs.NAME`"
            raise file.fault(f"`{name}` holds Python objects, which are not loaded", help=fix)
        if not self.shape:
            raise file.fault(f"`{name}` is one value, and not an array of rows")
        self.row_bytes = prod(self.shape[1:]) * self._dtype.itemsize
        at_once = self.row_bytes * (self.shape[0] if is_by_columns else 1)
        if at_once > file.unpack_limit:
            message = f"`{name}` needs {at_once:,} bytes at once, beyond `dataset.unpack_limit`"
            raise file.fault(message, help="raise that, or save `np.ascontiguousarray` of it")
        self._stream, self._whole = stream, None
        if is_by_columns:  # as the array of a transpose or of a DataFrame is
            flat = np.frombuffer(stream.read(at_once), self._dtype)
            self._whole = flat.reshape(self.shape, order="F")

    def rows(self, start: int, count: int) -> Any:
        if self._whole is not None:
            return self._whole[start : start + count]
        flat = np.frombuffer(self._stream.read(count * self.row_bytes), self._dtype)
        return flat.reshape(count, *self.shape[1:])


def read(file: DataFile) -> Iterator[Block]:
    try:
        with zipfile.ZipFile(file.path) as archive, ExitStack() as streams:
            wanted = {*file.columns, file.name_of(POLICY)}
            stems = {member.removesuffix(".npy"): member for member in archive.namelist()}
            names = {n if n in wanted else n.replace("/", "."): own for n, own in stems.items()}
            columns = {
                name: _Column(file, name, streams.enter_context(archive.open(member)))
                for name, member in names.items()
                if name in wanted or name.partition(".")[0] in wanted
            }
            yield from _blocks(file, columns, list(names))
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise file.fault(f"it is not a whole `.npz` file: {str(error)[:120]}") from None


def _blocks(file: DataFile, columns: dict[str, _Column], names: list[str]) -> Iterator[Block]:
    file.require_any(columns, names)
    for name in columns:
        if (
            name not in file.columns
            and (whole := name.partition(".")[0]) != name
            and whole in columns
        ):
            raise file.fault(f"it has both `{whole}` and `{name}`", help="keep one of them")
    (first, total), *others = ((name, column.shape[0]) for name, column in columns.items())
    for name, count in others:
        if count != total:
            message = f"`{name}` has {count:,} rows, but `{first}` has {total:,}"
            raise file.fault(message, help="give each step's next observation as `new_obs`")
    row_bytes = sum(column.row_bytes for column in columns.values())
    size = max(1, min(_BLOCK_ROWS, _BLOCK_BYTES // max(1, row_bytes)))
    for start in range(0, total, size):
        count = min(size, total - start)
        found: dict[str, Any] = {}
        for name, column in columns.items():
            *path, leaf = [name] if name in file.columns else name.split(".")
            node = found
            for part in path:
                node = node.setdefault(part, {})
            node[leaf] = column.rows(start, count)
        listed = {name: rows_of_leaves(value) for name, value in found.items()}
        yield Block(list(by_policy(file, listed, start, count, names)), (start + count) / total)
