"""Parquet, with one agent's step in each row."""

from collections.abc import Iterator

from pyarrow import lib, parquet

from shapewright.dataset import Block, DataFile
from shapewright_plugins.datasets.values_impl import POLICY, by_policy

_BLOCK_ROWS = 1024
_CONVERTING = (
    "record with `output_write_episodes=False`; or, in RLlib, make each `item` an episode with "
    "`SingleAgentEpisode.from_state`, and save the columns of its `get_sample_batch()`"
)


def read(file: DataFile) -> Iterator[Block]:
    done = 0
    try:
        with parquet.ParquetFile(file.path, pre_buffer=False, buffer_size=2**20) as table:
            names = table.schema_arrow.names
            if names == ["item"]:
                raise file.fault(
                    "it holds RLlib's episodes, each packed into one value", help=_CONVERTING
                )
            chosen = {*file.chosen(names).values(), file.name_of(POLICY)}
            wanted = [name for name in names if name in chosen]
            file.require_any(wanted, names)
            for batch in table.iter_batches(_BLOCK_ROWS, columns=wanted, use_threads=False):
                rows = list(by_policy(file, batch.to_pydict(), done, len(batch), names))
                done += len(batch)
                yield Block(rows, done / max(done, table.metadata.num_rows))
    except (lib.ArrowException, ValueError, OverflowError) as error:
        reason = str(error).partition("\n")[0][:120]
        raise file.fault(f"it is not a whole Parquet file: {reason}") from None
