"""Writes recorded rows as JSON lines in the format of RLlib."""

import json
from collections.abc import Iterable, Mapping
from typing import IO, Any

import numpy as np

from shapewright.dataset import Block
from shapewright_plugins.datasets.packing import pack

VERSION_KEY = "shapewright_format"


def write(file: IO[bytes], blocks: Iterable[Block]) -> None:
    """Writes each block as one `MultiAgentBatch`, with packed observations and states."""
    for block in blocks:
        batches = {
            rows.policy: {name: _encode(name, column) for name, column in rows.columns.items()}
            for rows in block.rows
        }
        count = len(np.unique(np.concatenate([rows.columns["t"] for rows in block.rows])))
        version = max(rows.version for rows in block.rows)
        line = {"type": "MultiAgentBatch", VERSION_KEY: version, "count": count}
        text = json.dumps(line | {"policy_batches": batches}, separators=(",", ":"))
        file.write(f"{text}\n".encode())


def _encode(name: str, column: Any) -> Any:
    if isinstance(column, Mapping):
        return {leaf: _encode(name, item) for leaf, item in column.items()}
    return pack(column) if name.removeprefix("new_") in ("obs", "state") else column.tolist()
