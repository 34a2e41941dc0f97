"""Reads an offline run's `.wandb` file, which has the format of a LevelDB log."""

import json
import struct
from collections.abc import Iterator
from pathlib import Path

_FILE_HEADER, _BLOCK = 7, 32768
_CHUNK_HEADER = struct.Struct("<IHB")
"""The header of a chunk in a `.wandb` file: checksum, length, and which part of a record it is."""
_WHOLE, _LAST_PART = 1, 4


def last_logged_frames(path: Path) -> float:
    """Returns the greatest `frames` logged in an offline `.wandb` file, or -1 if there is none."""
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    items = (item for data in _records(path) for item in Record.FromString(data).history.item)
    values = (item.value_json for item in items if "frames" in (item.key, *item.nested_key[:1]))
    return float(max(map(json.loads, values), default=-1))


def _records(path: Path) -> Iterator[bytes]:
    record, offset = b"", _FILE_HEADER
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            while offset + _CHUNK_HEADER.size <= len(block):
                _, length, part = _CHUNK_HEADER.unpack_from(block, offset)
                offset += _CHUNK_HEADER.size + length
                if offset > len(block):
                    return
                record += block[offset - length : offset]
                if part in (_WHOLE, _LAST_PART):
                    yield record
                    record = b""
            offset = 0
