"""Numbers episodes and agents. A seat is an agent's index along its group's agent axis."""

import json
import re
from collections.abc import Iterator, Sequence
from math import isnan
from typing import Any

import numpy as np

from shapewright.dataset.records import UNKNOWN, RowError
from shapewright.dataset.rows import DataFile, Place, Rows
from shapewright.diagnostics import Diagnostic, Fault, listing
from shapewright.diagnostics.run_codes import ROWS_DIFFER, UNVERIFIED
from shapewright.envs.values import Array

_PLAIN_NUMBER = re.compile(r"(0|-?[1-9][0-9]*)(?:\.0+)?")
_PADDED_NUMBER = re.compile(r"\s*(?:\+|(-))?0*([0-9]+)(?:\.0*)?\s*")


class IdTable:
    """Numbers a column's episode or agent ids from 0. The ids 7, 7.0 and "7" are the same."""

    def __init__(self, column: str, *, is_optional: bool = False) -> None:
        self._column = column
        self._numbers: dict[Any, int] = {None: UNKNOWN} if is_optional else {}
        self._first_by_digits: dict[str, Any] = {}
        self.names: list[str] = []
        self.spellings: dict[int, str] = {}
        """For error messages: text such as `7 and "7"`, by the number of an id written two ways."""

    def encode(self, file: DataFile, rows: Rows, default: Any = None) -> list[int]:
        """Returns each row's id, renumbered from 0. If the id column is missing, uses `default`."""
        values = rows.columns.get(self._column, [default] * len(rows))
        numbers = []
        for value, place in zip(values, rows.places, strict=True):
            try:
                numbers.append(self._numbers[value])
            except (KeyError, TypeError):
                numbers.append(self._add(file, value, place))
        return numbers

    def _add(self, file: DataFile, value: Any, place: Place) -> int:
        value = value.item() if isinstance(value, np.generic) else value
        if None in self._numbers and isinstance(value, float) and isnan(value):
            return UNKNOWN  # pandas writes a missing number as NaN
        if (name := _canonical(value)) is None:
            message = f"`{self._column}` holds {str(value)[:40]}, not a whole number or text"
            raise file.mismatch(message, place)
        first = value
        if padded := _PADDED_NUMBER.fullmatch(name):
            first = self._first_by_digits.setdefault("".join(padded.groups("")), value)
        both = f"{json.dumps(first)} and {json.dumps(value)}"
        if _canonical(first) != name:
            message = f"`{self._column}` holds both {both}, which may be one id or two"
            fix = "spell each id in one way, and give different ids different numbers"
            raise file.mismatch(message, place, fix)
        if first != value:
            self.spellings[self._numbers[first]] = both
        else:
            self._numbers[first] = len(self.names)
            self.names.append(name)
        return self._numbers.setdefault(value, self._numbers[first])


def _canonical(value: Any) -> str | None:
    """Returns an id as text, such as "7" for 7.0, or None if it is neither text nor an integer."""
    if isinstance(value, str):
        return plain[1] if (plain := _PLAIN_NUMBER.fullmatch(value)) else value
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return str(int(value)) if is_whole or isinstance(value, int) else None


def seats_of(meta: Array, group: str, size: int, ids: Sequence[str], *, is_whole: bool) -> Array:
    """Returns each row's index along the group's agent axis, which has `size` agents.

    It comes from the column `seat`, else `agent_id` (an index into `ids`), else `agent_index`.
    `is_whole` means that these are all the dataset's rows, so every agent must appear.
    """
    if is_whole and not len(meta):
        raise _too_few_agents("no rows", group, size)
    if (meta["seat"] != UNKNOWN).all():
        if (beyond := meta["seat"] >= size).any():
            message = f"`seat` is {meta['seat'][beyond][0]}, but `agents.{group}` is {size}"
            raise RowError(meta[beyond][0], message)
        sizes = meta["group_size"]
        if is_whole and (sizes != UNKNOWN).all() and sizes.max() < size:
            raise _too_few_agents(f"only the `seat` {listing(range(sizes.max()))}", group, size)
        return meta["seat"]

    has_id = meta["agent_id"] != UNKNOWN
    if size > 1 and has_id.any() and not has_id.all():
        message = f"the row has no `agent_id`, but the other rows of `{group}` have one"
        raise RowError(meta[~has_id][0], message)
    if size > 1 and (unnamed := ~has_id & (meta["agent_index"] == UNKNOWN)).any():
        message = "the column `agent_id` or `agent_index` is missing, which tells agents apart"
        raise RowError(meta[unnamed][0], message)
    if not has_id.all() and size == 1 and _has_one_index_per_episode(meta):
        return np.zeros(len(meta), np.int64)

    column = "agent_id" if has_id.all() else "agent_index"
    values, firsts, agent = np.unique(meta[column].clip(0), return_index=True, return_inverse=True)
    names = [ids[value] if has_id.all() else str(value) for value in values]
    order = sorted(names, key=_natural_order)
    if len(names) > size:
        extra = firsts.argsort()[size]
        finding = f"`{column}` {names[extra]} makes {size + 1} agents"
        fix = None if has_id.all() else "RLlib counts anew in each episode: add an `agent_id`"
        raise RowError(meta[firsts[extra]], f"{finding}, but `agents.{group}` is {size}", fix)
    if is_whole and len(names) < size:
        raise _too_few_agents(f"only the `{column}` {listing(order)}", group, size)
    return np.array([order.index(name) for name in names])[agent]


def check_empty_seats(meta: Array, group: str, size: int) -> Iterator[Diagnostic]:
    """Warns if a dataset has rows for only some of the `size` agents declared for the group."""
    seats = np.unique(meta["seat"])
    if 0 < len(seats) < size and UNKNOWN not in seats and UNKNOWN in meta["group_size"]:
        finding = f"the rows that were read have only the `seat` {listing(seats)}"
        message = f"{finding} for `{group}`, but `agents.{group}` is {size}"
        fix = "fix the count, unless the other agents just did not join"
        yield UNVERIFIED(message, f"agents.{group}", "dataset.path", help=fix)


def _natural_order(name: str) -> tuple[list[Any], str]:
    parts = re.split("([0-9]+)", name)
    numbers = [(len(digits := part.lstrip("0")), digits) for part in parts[1::2]]
    return list(zip(parts[::2], [*numbers, (-1, "")], strict=True)), name


def _has_one_index_per_episode(meta: Array) -> bool:
    index, latest = meta["agent_index"].clip(0), np.zeros(meta["episode"].max() + 1, np.int64)
    latest[meta["episode"]] = index
    return bool((latest[meta["episode"]] == index).all())


def _too_few_agents(finding: str, group: str, size: int) -> Fault:
    message = f"the dataset has {finding} for `{group}`, but `agents.{group}` is {size}"
    fix = "fix the count, or `dataset.policies`"
    return Fault(ROWS_DIFFER(message, f"agents.{group}", "dataset.path", help=fix))
