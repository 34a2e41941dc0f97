"""Reads and writes RLlib's JSON lines."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from shapewright.dataset import Block, DataFile, Rows
from shapewright.diagnostics.data_codes import DATA_DIFFERS
from shapewright_plugins.datasets.packed_impl import pack
from shapewright_plugins.datasets.values_impl import POLICY, unpacked

_BLOCK_LINES, _BLOCK_BYTES = 1024, 2**19
_VERSION = "shapewright_format"


def read(file: DataFile) -> Iterator[Block]:
    """Yields a file's rows. Lines of one policy are joined, since many hold a single step."""
    size = file.path.stat().st_size
    joined: dict[tuple[Any, ...], Rows] = {}
    lines = characters = 0
    with file.path.open("rb") as raw:
        encoding = json.detect_encoding(raw.peek(4))
        for number, line in _numbered(file, io.TextIOWrapper(raw, encoding)):
            # Files that were joined end to end have a mark at the start of each.
            if not (line := line.strip("\ufeff\x1a \t\n")):
                continue
            if lines >= _BLOCK_LINES or characters >= _BLOCK_BYTES:
                unread = len(line.encode(encoding))
                yield Block(list(joined.values()), max(1, raw.tell() - unread) / size)
                joined, lines, characters = {}, 0, 0
            lines, characters = lines + 1, characters + len(line)
            try:
                for rows in _rows(file, _parsed(file, line, number), number):
                    _join(joined, rows)
            except RecursionError:
                raise file.fault("it is nested too deeply", number) from None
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
        line = {"type": "MultiAgentBatch", _VERSION: block.rows[0].version, "count": count}
        text = json.dumps(line | {"policy_batches": batches}, separators=(",", ":"))
        file.write(f"{text}\n".encode())


def _numbered(file: DataFile, text: IO[str]) -> Iterator[tuple[int, str]]:
    number = 0
    try:
        for number, line in enumerate(text, 1):
            yield number, line
    except UnicodeDecodeError as error:
        number += 1 + error.object.count(b"\n", 0, error.start)
        message = f"the line is not {error.encoding.upper()} text"
        raise file.fault(message, number, help="save the file as UTF-8") from None


def _parsed(file: DataFile, line: str, number: int) -> dict[str, Any]:
    fix = "each line must be one whole JSON object"
    if line.startswith("["):
        raise file.fault("the line starts a JSON array", number, help=fix)
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        is_cut = error.pos >= len(line) - 1 or error.msg.startswith("Unterminated")
        is_cut |= line.startswith("{") and not line.endswith("}")
        cause = "is cut off" if is_cut else f"is not JSON at character {error.pos + 1}: {error.msg}"
        raise file.fault(f"the line {cause}", number, help=fix) from None
    except ValueError as error:
        raise file.fault(f"the line is not JSON: {str(error)[:40]}", number, help=fix) from None
    if not isinstance(record, dict):
        raise file.fault("the line is not a JSON object", number, help=fix)
    return record


def _rows(file: DataFile, record: dict[str, Any], line: int) -> Iterator[Rows]:
    kind, version = record.get("type"), record.get(_VERSION)
    version = version if isinstance(version, int | None) else str(version)
    if kind == "MultiAgentBatch":
        batches = record.get("policy_batches")
        if not isinstance(batches, dict) or not all(isinstance(b, dict) for b in batches.values()):
            raise file.fault("`policy_batches` is not a mapping of batches", line)
        for policy, batch in batches.items():
            yield _batch(file, policy, batch, line, version)
    elif kind == "SampleBatch":
        yield _batch(file, None, record, line, version)
    elif kind is None:
        if isinstance(record.get("rewards"), list) and record["rewards"][1:]:
            fix = 'a line of several steps needs `"type": "SampleBatch"`'
            raise file.fault("the line has no `type`, but several `rewards`", line, help=fix)
        columns = {
            name: [unpacked(file, name, value, line, None) if type(value) in (str, dict) else value]
            for name, value in record.items()
            if name in file.columns
        }
        policy = record.get(POLICY)
        yield Rows(None if policy is None else str(policy), columns, [(line, None)], version)
    else:
        message = f"its `type` is `{str(kind)[:40]}`, not `SampleBatch` or `MultiAgentBatch`"
        raise file.fault(message, line)


def _batch(
    file: DataFile, policy: str | None, batch: dict[str, Any], line: int, version: Any
) -> Rows:
    columns = {n: _listed(file, n, value, line) for n, value in batch.items() if n in file.columns}
    count = _common_length(file, columns, line) if columns else 1
    places = [(line, row + 1 if count > 1 else None) for row in range(count)]
    return Rows(policy, columns, places, version)


def _listed(file: DataFile, name: str, column: Any, line: int) -> list[Any]:
    """A column's rows. It may be packed whole or row by row, and a Dict may hold columns."""
    if not isinstance(column, list):
        column = unpacked(file, name, column, line, None)
    if isinstance(column, Mapping) and column:
        parts = {f"{name}.{n}": _listed(file, f"{name}.{n}", c, line) for n, c in column.items()}
        _common_length(file, parts, line)
        return [dict(zip(column, row, strict=True)) for row in zip(*parts.values(), strict=True)]
    if not isinstance(column, list) and not (isinstance(column, np.ndarray) and column.ndim):
        raise file.fault(f"`{name}` is not a list of rows", line, code=DATA_DIFFERS)
    if len(column) and isinstance(column[0], str | dict):
        return [unpacked(file, name, value, line, row) for row, value in enumerate(column, 1)]
    return list(column)


def _common_length(file: DataFile, columns: Mapping[str, list[Any]], line: int) -> int:
    lengths = [len(column) for column in columns.values()]
    if min(lengths) != max(lengths):
        usual = max(lengths, key=lengths.count)
        odd, even = (
            next(n for n, c in columns.items() if (len(c) == usual) is s) for s in (False, True)
        )
        message = f"`{odd}` has {len(columns[odd])} rows, but `{even}` has {usual}"
        raise file.fault(message, line, code=DATA_DIFFERS)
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
