"""Reads a Parquet file with one agent's step in each row."""

from collections.abc import Iterator

from pyarrow import lib, parquet

from shapewright.dataset import Block, DataFile
from shapewright_plugins.datasets.tables import split_by_policy

_BLOCK_ROWS = 1024
_EPISODES_HELP = (
    "record with `output_write_episodes=False`; or, in RLlib, make each `item` an episode with "
    "`SingleAgentEpisode.from_state`, and save the columns of its `get_sample_batch()`"
)


def read(file: DataFile) -> Iterator[Block]:
    rows_read = 0
    try:
        with parquet.ParquetFile(file.path, pre_buffer=False, buffer_size=2**20) as table:
            names = table.schema_arrow.names
            if names == ["item"]:
                message = "the file holds RLlib's episodes, each packed into one value"
                raise file.fault(message, help=_EPISODES_HELP)
            needed = {*file.match_columns(names).values(), file.name_of("policy_id")}
            columns = [name for name in names if name in needed]
            file.require_any(columns, names)
            for batch in table.iter_batches(_BLOCK_ROWS, columns=columns, use_threads=False):
                rows = list(split_by_policy(file, batch.to_pydict(), rows_read, len(batch), names))
                rows_read += len(batch)
                yield Block(rows, rows_read / max(rows_read, table.metadata.num_rows))
    except (lib.ArrowException, ValueError, OverflowError) as error:
        reason = str(error).partition("\n")[0][:120]
        raise file.fault(f"this is not a whole Parquet file: {reason}") from None
