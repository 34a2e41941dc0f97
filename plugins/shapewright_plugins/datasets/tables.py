"""Turns the columns of a table into Rows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shapewright.dataset import DataFile, Rows
from shapewright_plugins.datasets.packing import unpack


def nested_rows(column: Any) -> Any:
    """Transposes a dict or a tuple of columns into a list of dicts. A plain column is unchanged."""
    if isinstance(column, tuple):
        column = {str(index): entry for index, entry in enumerate(column)}
    if not isinstance(column, Mapping):
        return column
    rows = zip(*map(nested_rows, column.values()), strict=True)
    return [dict(zip(column, row, strict=True)) for row in rows]


def split_by_policy(
    file: DataFile, columns: dict[str, Any], start: int, count: int, names: Sequence[str]
) -> Iterator[Rows]:
    """Splits `count` rows by `policy_id`. `start` is their offset in a file with these `names`."""
    members: dict[str | None, list[int]] = {}
    for row, policy in enumerate(columns.pop(file.name_of("policy_id"), [None] * count)):
        members.setdefault(None if policy is None else str(policy), []).append(row)
    for policy, rows in members.items():
        selected = {name: _take(column, rows) for name, column in columns.items()}
        places = [(None, start + row + 1) for row in rows]
        for name, column in selected.items():
            if isinstance(column[0], str | dict):
                pairs = zip(column, places, strict=True)
                selected[name] = [unpack(file, name, value, place) for value, place in pairs]
        yield Rows(policy, selected, places, names=names)


def _take(column: Any, rows: list[int]) -> Any:
    """Selects rows of a column. Scalars become Python values, as they are in other formats."""
    if isinstance(column, list):
        return [column[row] for row in rows]
    return column[rows].tolist() if column.ndim == 1 else column[rows]
