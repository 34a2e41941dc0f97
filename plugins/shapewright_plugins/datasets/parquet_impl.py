"""Parquet, with one agent's step in each row."""

from collections.abc import Iterator
from typing import Any

from pyarrow import lib, parquet

from shapewright.dataset import Block, DataFile, Rows
from shapewright_plugins.datasets.values_impl import POLICY, unpacked

_BLOCK_ROWS = 1024


def read(file: DataFile) -> Iterator[Block]:
    done = 0
    try:
        with parquet.ParquetFile(file.path, pre_buffer=False, buffer_size=2**20) as table:
            names = [n for n in table.schema_arrow.names if n in file.columns or n == POLICY]
            for batch in table.iter_batches(_BLOCK_ROWS, columns=names, use_threads=False):
                rows = list(_by_policy(file, batch.to_pydict(), done, len(batch)))
                done += len(batch)
                yield Block(rows, done / max(done, table.metadata.num_rows))
    except (lib.ArrowException, ValueError, OverflowError) as error:
        reason = str(error).partition("\n")[0][:120]
        raise file.fault(f"it is not a whole Parquet file: {reason}") from None


def _by_policy(file: DataFile, columns: dict[str, Any], done: int, count: int) -> Iterator[Rows]:
    members: dict[str | None, list[int]] = {}
    for row, policy in enumerate(columns.pop(POLICY, [None] * count)):
        members.setdefault(None if policy is None else str(policy), []).append(row)
    for policy, rows in members.items():
        own = {name: [column[row] for row in rows] for name, column in columns.items()}
        places = [(None, done + row + 1) for row in rows]
        for name, column in own.items():
            if isinstance(column[0], str | dict):
                own[name] = [
                    unpacked(file, name, v, at) for v, at in zip(column, places, strict=True)
                ]
        yield Rows(policy, own, places)
