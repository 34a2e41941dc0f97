"""What the readers share: packed values, nested ones, and the policy that a row names."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shapewright.dataset import DataFile, Rows
from shapewright.dataset.rows import Place
from shapewright_plugins.datasets.packed_impl import PackingError, is_packed, unpack

POLICY = "policy_id"


def unpacked(file: DataFile, column: str, value: Any, place: Place) -> Any:
    """The value itself, unless it is packed, or is a mapping with packed parts."""
    if isinstance(value, Mapping):
        return {n: unpacked(file, f"{column}.{n}", item, place) for n, item in value.items()}
    if not is_packed(value) or column == file.name_of("eps_id"):
        return value
    try:
        return unpack(value, file.unpack_limit)
    except PackingError as error:
        raise file.fault(f"the packed column `{column}` {error}", *place) from None


def rows_of_leaves(column: Any) -> Any:
    """Returns a column's rows, where it may be a mapping or a tuple of columns."""
    if isinstance(column, tuple):
        column = {str(place): each for place, each in enumerate(column)}
    if not isinstance(column, Mapping):
        return column
    leaves = zip(*map(rows_of_leaves, column.values()), strict=True)
    return [dict(zip(column, row, strict=True)) for row in leaves]


def by_policy(
    file: DataFile, columns: dict[str, Any], done: int, count: int, names: Sequence[str]
) -> Iterator[Rows]:
    """Parts a table's rows by their `policy_id`. `done` came before, and the file has `names`."""
    members: dict[str | None, list[int]] = {}
    for row, policy in enumerate(columns.pop(file.name_of(POLICY), [None] * count)):
        members.setdefault(None if policy is None else str(policy), []).append(row)
    for policy, rows in members.items():
        own = {name: _picked(column, rows) for name, column in columns.items()}
        places = [(None, done + row + 1) for row in rows]
        for name, column in own.items():
            if isinstance(column[0], str | dict):
                pairs = zip(column, places, strict=True)
                own[name] = [unpacked(file, name, value, at) for value, at in pairs]
        yield Rows(policy, own, places, names=names)


def _picked(column: Any, rows: list[int]) -> Any:
    """Ids and text come as Python's own values, as from any other format."""
    if isinstance(column, list):
        return [column[row] for row in rows]
    return column[rows].tolist() if column.ndim == 1 else column[rows]
