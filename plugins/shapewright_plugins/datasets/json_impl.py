"""Reads and writes RLlib's batches and steps as JSON."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from shapewright.dataset import Block, DataFile, Rows
from shapewright.dataset.rows import Place
from shapewright.diagnostics.data_codes import DATA_DIFFERS
from shapewright_plugins.datasets.json_text_impl import TOO_DEEP, objects
from shapewright_plugins.datasets.packed_impl import is_packed, pack
from shapewright_plugins.datasets.values_impl import POLICY, unpacked

_BLOCK_OBJECTS, _BLOCK_CHARACTERS = 1024, 2**19
_VERSION, _AGENT_ID = "shapewright_format", "agent_id"


def read(file: DataFile) -> Iterator[Block]:
    """Yields a file's rows. Objects of one policy are joined, since many hold a single step."""
    joined: dict[tuple[Any, ...], Rows] = {}
    count = characters = 0
    for found in objects(file):
        if count >= _BLOCK_OBJECTS or characters >= _BLOCK_CHARACTERS:
            yield Block(list(joined.values()), found.share)
            joined, count, characters = {}, 0, 0
        count, characters = count + 1, characters + found.characters
        try:
            for rows in _rows(file, found.value, found.place):
                _join(joined, rows)
        except RecursionError:
            raise file.fault(TOO_DEEP, *found.place) from None
    yield Block(list(joined.values()))


def write(file: IO[bytes], blocks: Iterable[Block]) -> None:
    """Writes a MultiAgentBatch for each block, with observations packed as RLlib packs them."""

    def written(name: str, column: Any) -> Any:
        if isinstance(column, Mapping):
            return {leaf: written(name, item) for leaf, item in column.items()}
        return pack(column) if name.removeprefix("new_") in ("obs", "state") else column.tolist()

    for block in blocks:
        batches = {
            rows.policy: {name: written(name, column) for name, column in rows.columns.items()}
            for rows in block.rows
        }
        count = len(np.unique(np.concatenate([rows.columns["t"] for rows in block.rows])))
        version = max(rows.version for rows in block.rows)
        line = {"type": "MultiAgentBatch", _VERSION: version, "count": count}
        text = json.dumps(line | {"policy_batches": batches}, separators=(",", ":"))
        file.write(f"{text}\n".encode())


def _rows(file: DataFile, record: dict[str, Any], place: Place) -> Iterator[Rows]:
    kind, version = record.get("type"), record.get(_VERSION)
    version = version if isinstance(version, int | None) else str(version)
    if kind == "MultiAgentBatch":
        batches = record.get("policy_batches")
        if not isinstance(batches, dict) or not all(isinstance(b, dict) for b in batches.values()):
            raise file.fault("`policy_batches` is not a mapping of batches", *place)
        for policy, batch in batches.items():
            yield _batch(file, policy, batch, place, version)
    elif kind == "SampleBatch":
        yield _batch(file, None, record, place, version)
    elif kind is None:
        if isinstance(rewards := record.get(file.name_of("rewards")), list) and rewards[1:]:
            fix = 'an object of several steps needs `"type": "SampleBatch"`'
            raise file.fault("it has no `type`, but several `rewards`", *place, help=fix)
        columns = {
            name: [unpacked(file, name, value, place) if type(value) in (str, dict) else value]
            for name, value in record.items()
            if name in file.columns
        }
        policy = record.get(file.name_of(POLICY))
        yield Rows(None if policy is None else str(policy), columns, [place], version, list(record))
    else:
        message = f"its `type` is `{str(kind)[:40]}`, not `SampleBatch` or `MultiAgentBatch`"
        raise file.fault(message, *place)


def _batch(
    file: DataFile, policy: str | None, batch: dict[str, Any], place: Place, version: Any
) -> Rows:
    given = {name: value for name, value in batch.items() if name in file.columns}
    agent_id = file.name_of(_AGENT_ID)
    has_one_agent = not isinstance(agent := given.get(agent_id, []), list) and not is_packed(agent)
    if has_one_agent:
        del given[agent_id]
    columns = {name: _listed(file, name, value, place) for name, value in given.items()}
    count = _common_length(file, columns, place) if columns else 1
    columns |= {agent_id: [agent] * count} if has_one_agent else {}
    places = [_at(place, row + 1) if count > 1 else place for row in range(count)]
    return Rows(policy, columns, places, version, list(batch))


def _listed(file: DataFile, name: str, column: Any, place: Place) -> list[Any]:
    """A column's rows. It may be packed whole or row by row, and a Dict may hold columns."""
    if not isinstance(column, list):
        column = unpacked(file, name, column, place)
    if isinstance(column, Mapping) and column:
        parts = {f"{name}.{n}": _listed(file, f"{name}.{n}", c, place) for n, c in column.items()}
        _common_length(file, parts, place)
        return [dict(zip(column, row, strict=True)) for row in zip(*parts.values(), strict=True)]
    if not isinstance(column, list) and not (isinstance(column, np.ndarray) and column.ndim):
        raise file.fault(f"`{name}` is not a list of rows", *place, code=DATA_DIFFERS)
    if len(column) and isinstance(column[0], str | dict):
        return [unpacked(file, name, value, _at(place, row)) for row, value in enumerate(column, 1)]
    return list(column)


def _at(place: Place, row: int) -> Place:
    line, _, item = place
    return line, row, item


def _common_length(file: DataFile, columns: Mapping[str, list[Any]], place: Place) -> int:
    lengths = [len(column) for column in columns.values()]
    if min(lengths) != max(lengths):
        usual = max(lengths, key=lengths.count)
        odd, even = (
            next(n for n, c in columns.items() if (len(c) == usual) is s) for s in (False, True)
        )
        message = f"`{odd}` has {len(columns[odd])} rows, but `{even}` has {usual}"
        raise file.fault(message, *place, code=DATA_DIFFERS)
    return lengths[0]


def _join(joined: dict[tuple[Any, ...], Rows], rows: Rows) -> None:
    """Onto the newest part of its policy, so that each agent's rows stay in order."""
    if not len(rows):
        return
    last = next((k for k in reversed(joined) if k[0] == rows.policy), None)
    form = (rows.policy, rows.version, rows.columns.keys())
    held: Any = joined[last] if last else None
    if held is None or (held.policy, held.version, held.columns.keys()) != form:
        joined[rows.policy, len(joined)] = rows
        return
    held.places.extend(rows.places)
    for name, column in rows.columns.items():
        held.columns[name].extend(column)
