"""Writes a recording as a NumPy archive, with an array for each column and a row for each step."""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from shapewright.dataset import Block

VERSION_KEY, GROUPS_KEY = "format_version", "groups"
"""The keys of the JSON in the archive's comment, which marks it as a recording."""
_VERSION = 2
_TEXT = "U32"


def write(file: IO[bytes], blocks: Iterable[Block]) -> None:
    """Writes the rows. If there are several groups, each one's arrays are named `GROUP/NAME`."""
    with ExitStack() as stack:
        spools: dict[tuple[str, str], tuple[IO[bytes], NDArray[Any]]] = {}
        for rows in (rows for block in blocks for rows in block.rows):
            columns = {"is_absent": np.zeros(len(rows), bool), **rows.columns}
            for name, array in _leaves(columns):
                array = array.astype(_TEXT) if array.dtype.kind == "U" else array
                if (key := (str(rows.policy), name)) not in spools:
                    spools[key] = stack.enter_context(tempfile.TemporaryFile()), array[:1].copy()
                spools[key][0].write(array.tobytes())
        groups = list(dict.fromkeys(group for group, _ in spools))
        archive = stack.enter_context(zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED))
        archive.comment = json.dumps({VERSION_KEY: _VERSION, GROUPS_KEY: groups}).encode()
        for (group, name), (spool, row) in spools.items():
            shape = (spool.tell() // row.nbytes, *row.shape[1:])
            header = {
                "descr": npy.dtype_to_descr(row.dtype),
                "fortran_order": False,
                "shape": shape,
            }
            member = f"{group}/{name}.npy" if groups[1:] else f"{name}.npy"
            with archive.open(member, "w", force_zip64=True) as stream:
                npy.write_array_header_1_0(stream, header)
                spool.seek(0)
                shutil.copyfileobj(spool, stream)


def _leaves(columns: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    for name, column in columns.items():
        if isinstance(column, Mapping):
            yield from _leaves(column, f"{prefix}{name}.")
        else:
            yield prefix + name, column
