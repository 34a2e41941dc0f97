"""Reads and writes JSON objects that hold one step, a `SampleBatch` or a `MultiAgentBatch`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from shapewright.dataset import Block, DataFile, Place, Rows
from shapewright_plugins.datasets.json.parser import TOO_DEEP, parse
from shapewright_plugins.datasets.packing import is_packed, pack, unpack
from shapewright_plugins.datasets.tables import BOUNDARIES, columns_without_next, step_rows

_BLOCK_OBJECTS, _BLOCK_CHARACTERS = 1024, 2**19
_TIME_LIMIT = "TimeLimit.truncated"  # Gym's key in `infos` for a `done` that is a truncation
_VERSION_KEY = "shapewright_format"


def read(file: DataFile) -> Iterator[Block]:
    """Yields the steps recorded in a JSON file, in blocks of up to 1,024 JSON objects."""
    block: list[Rows] = []
    count = characters = 0
    for record, place, length, share in parse(file):
        if count >= _BLOCK_OBJECTS or characters >= _BLOCK_CHARACTERS:
            yield Block(block, share)
            block, count, characters = [], 0, 0
        count, characters = count + 1, characters + length
        try:
            for rows in filter(len, _rows(file, record, place)):
                _append(block, rows)
        except RecursionError:
            raise file.fault(TOO_DEEP, place) from None
    yield Block(block)


def _rows(file: DataFile, record: dict[str, Any], place: Place) -> Iterator[Rows]:
    kind, version = record.get("type"), record.get(_VERSION_KEY)
    version = version if isinstance(version, int | None) else str(version)
    if kind == "MultiAgentBatch":
        batches = record.get("policy_batches")
        if not isinstance(batches, dict) or not all(isinstance(b, dict) for b in batches.values()):
            raise file.fault("`policy_batches` is not a mapping of batches", place)
        for policy, batch in batches.items():
            yield _batch_rows(file, policy, batch, place, version)
    elif kind == "SampleBatch":
        yield _batch_rows(file, None, record, place, version)
    elif kind is None:
        if isinstance(rewards := record.get(file.name_of("rewards")), list) and rewards[1:]:
            fix = 'an object of several steps needs `"type": "SampleBatch"`'
            raise file.fault("the object has no `type`, but several `rewards`", place, fix)
        if isinstance(info := record.get("infos"), dict) and _TIME_LIMIT in info:
            record = _with_time_limits(file, record, info[_TIME_LIMIT])
        columns = {
            name: [unpack(file, name, value, place) if type(value) in (str, dict) else value]
            for name, value in record.items()
            if name in file.columns
        }
        policy = record.get(file.name_of("policy_id"))
        yield Rows(None if policy is None else str(policy), columns, [place], version, list(record))
    else:
        message = f"its `type` is `{str(kind)[:40]}`, not `SampleBatch` or `MultiAgentBatch`"
        raise file.fault(message, place)


def _batch_rows(
    file: DataFile, policy: str | None, batch: dict[str, Any], place: Place, version: Any
) -> Rows:
    infos = batch.get("infos")
    if isinstance(infos, list) and any(isinstance(i, dict) and _TIME_LIMIT in i for i in infos):
        flags = [isinstance(info, dict) and info.get(_TIME_LIMIT, False) for info in infos]
        batch = _with_time_limits(file, batch, flags)
    matched = file.match_columns(batch)
    ids = {matched[column] for column in ("agent_id", "eps_id") if column in matched}
    scalar_ids = {name for name in ids if not (type(batch[name]) is list or is_packed(batch[name]))}
    columns = {
        name: _column_rows(file, name, value, place)
        for name, value in batch.items()
        if name in matched.values() and name not in scalar_ids
    }
    steps = len(columns.get(matched.get("actions", ""), ()))
    for column in columns_without_next(matched):
        values = columns[name := matched[column]]
        if 0 < steps < len(values):  # the column includes each episode's final observation
            boundaries = {c: columns[matched[c]] for c in BOUNDARIES if matched.get(c) in columns}
            rows = step_rows(file, name, len(values), boundaries, steps, place)
            columns[name] = [values[row] for row in rows]
            columns[f"new_{column}"] = [values[row + 1] for row in rows]
    count = _common_length(file, columns, place) if columns else 1
    columns |= {name: [batch[name]] * count for name in scalar_ids}
    places = [(place[0], row + 1, place[2]) if count > 1 else place for row in range(count)]
    return Rows(policy, columns, places, version, list(batch))


def _with_time_limits(file: DataFile, record: dict[str, Any], flags: Any) -> dict[str, Any]:
    """Adds Gym's `TimeLimit.truncated` `flags` to a JSON record with no `truncateds` column."""
    has_flags = "truncateds" in file.match_columns(record)
    return record if has_flags else record | {f"infos.{_TIME_LIMIT}": flags}


def _column_rows(file: DataFile, name: str, column: Any, place: Place) -> list[Any]:
    """Returns a batch's column as a list with a value per step, decompressing it if need be."""
    if not isinstance(column, list):
        column = unpack(file, name, column, place)
    if isinstance(column, Mapping) and column:
        leaves = {f"{name}.{key}": leaf for key, leaf in column.items()}
        parts = {path: _column_rows(file, path, leaf, place) for path, leaf in leaves.items()}
        _common_length(file, parts, place)
        return [dict(zip(column, row, strict=True)) for row in zip(*parts.values(), strict=True)]
    if not isinstance(column, list) and not (isinstance(column, np.ndarray) and column.ndim):
        raise file.mismatch(f"`{name}` is not a list of rows", place)
    if len(column) and isinstance(column[0], str | dict):
        numbered = enumerate(column, 1)
        return [unpack(file, name, value, (place[0], row, place[2])) for row, value in numbered]
    return list(column)


def _common_length(file: DataFile, columns: Mapping[str, list[Any]], place: Place) -> int:
    lengths = [len(column) for column in columns.values()]
    if min(lengths) != max(lengths):
        usual = max(lengths, key=lengths.count)
        odd = next(name for name, column in columns.items() if len(column) != usual)
        other = list(columns)[lengths.index(usual)]
        message = f"`{odd}` has {len(columns[odd])} rows, but `{other}` has {usual}"
        raise file.mismatch(message, place)
    return lengths[0]


def _append(block: list[Rows], rows: Rows) -> None:
    """Adds one policy's steps to `block`, extending its last entry if the columns match."""
    last: Any = next((entry for entry in reversed(block) if entry.policy == rows.policy), None)
    if last is None or (last.version, last.columns.keys()) != (rows.version, rows.columns.keys()):
        block.append(rows)
        return
    last.places.extend(rows.places)
    if rows.names != last.names:
        last.names.extend(name for name in rows.names if name not in last.names)
    for name, column in rows.columns.items():
        last.columns[name].extend(column)


def write(file: IO[bytes], blocks: Iterable[Block]) -> None:
    """Writes each block as a JSON line: a `MultiAgentBatch` with compressed `obs` and `state`."""
    for block in blocks:
        batches = {
            rows.policy: {name: _encode(name, column) for name, column in rows.columns.items()}
            for rows in block.rows
        }
        count = len(np.unique(np.concatenate([rows.columns["t"] for rows in block.rows])))
        version = max(rows.version for rows in block.rows)
        line = {"type": "MultiAgentBatch", _VERSION_KEY: version, "count": count}
        text = json.dumps(line | {"policy_batches": batches}, separators=(",", ":"))
        file.write(f"{text}\n".encode())


def _encode(name: str, column: Any) -> Any:
    if isinstance(column, Mapping):
        return {leaf: _encode(name, item) for leaf, item in column.items()}
    return pack(column) if name.removeprefix("new_") in ("obs", "state") else column.tolist()
