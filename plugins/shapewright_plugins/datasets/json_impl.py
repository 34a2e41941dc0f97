"""Reads and writes RLlib's batches and steps as JSON."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from shapewright.dataset import Block, DataFile, Rows
from shapewright.dataset.rows import Place
from shapewright.diagnostics.data_codes import DATA_DIFFERS
from shapewright_plugins.datasets.episodes_impl import (
    BOUNDARIES,
    episode_starts,
    may_have_finals,
    places_before_steps,
)
from shapewright_plugins.datasets.json_text_impl import TOO_DEEP, objects
from shapewright_plugins.datasets.packed_impl import is_packed, pack
from shapewright_plugins.datasets.values_impl import POLICY, unpacked

_BLOCK_OBJECTS, _BLOCK_CHARACTERS = 1024, 2**19
_VERSION = "shapewright_format"
_TIME_LIMIT = "TimeLimit.truncated"
"""Where Gym's infos flag a time limit, in files whose `dones` do not tell it from a termination."""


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
        if isinstance(info := record.get("infos"), dict) and _TIME_LIMIT in info:
            record = record | _time_limits(file, record, info[_TIME_LIMIT])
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
    infos = batch.get("infos")
    if isinstance(infos, list) and any(isinstance(i, dict) and _TIME_LIMIT in i for i in infos):
        flags = [isinstance(info, dict) and info.get(_TIME_LIMIT, False) for info in infos]
        batch = batch | _time_limits(file, batch, flags)
    chosen = file.chosen(batch)
    ids = {chosen[column] for column in ("agent_id", "eps_id") if column in chosen}
    single = {n for n in ids if not isinstance(batch[n], list) and not is_packed(batch[n])}
    columns = {
        name: _listed(file, name, value, place)
        for name, value in batch.items()
        if name in chosen.values() and name not in single
    }
    _split_finals(file, columns, chosen, place)
    count = _common_length(file, columns, place) if columns else 1
    columns |= {name: [batch[name]] * count for name in single}
    places = [_at(place, row + 1) if count > 1 else place for row in range(count)]
    return Rows(policy, columns, places, version, list(batch))


def _time_limits(file: DataFile, record: Mapping[str, Any], flags: Any) -> dict[str, Any]:
    """Returns the infos' flags as a column, unless the record has its own truncation flags."""
    return {} if "truncateds" in file.chosen(record) else {f"infos.{_TIME_LIMIT}": flags}


def _split_finals(
    file: DataFile, columns: dict[str, list[Any]], chosen: Mapping[str, str], place: Place
) -> None:
    """Splits observations that include each episode's final one into `obs` and `new_obs`."""
    steps = len(columns.get(chosen.get("actions", ""), ()))
    for column in may_have_finals(chosen):
        values = columns[name := chosen[column]]
        if 0 < steps < len(values):
            flags = {c: columns[chosen[c]] for c in BOUNDARIES if chosen.get(c) in columns}
            starts = episode_starts(flags, steps)
            before = places_before_steps(file, name, len(values), starts, *place)
            columns[name] = [values[row] for row in before]
            columns[f"new_{column}"] = [values[row + 1] for row in before]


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
    if rows.names != held.names:
        held.names.extend(name for name in rows.names if name not in held.names)
    for name, column in rows.columns.items():
        held.columns[name].extend(column)
