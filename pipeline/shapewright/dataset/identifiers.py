"""The values of `eps_id` and `agent_id`: which of them are the same, and how they are ordered."""

import json
import re
from collections.abc import Iterable
from math import isnan
from typing import Any

import numpy as np

from shapewright.dataset.marks import UNKNOWN
from shapewright.dataset.rows import DataFile, Place, Rows
from shapewright.diagnostics.data_codes import DATA_DIFFERS

_PLAIN_NUMBER = re.compile(r"(0|-?[1-9][0-9]*)(?:\.0+)?")
_PADDED_NUMBER = re.compile(r"\s*(?:\+|(-))?0*([0-9]+)(?:\.0*)?\s*")


class Identifiers:
    """A column's ids, numbered as they are met. 7, 7.0, "7" and "7.0" are one id."""

    def __init__(self, column: str, *, is_optional: bool = False) -> None:
        self._column = column
        self._numbers: dict[Any, int] = {None: UNKNOWN} if is_optional else {}
        """By the value as a file has it."""
        self._unpadded: dict[str, Any] = {}
        """The first value that could be read as each whole number."""
        self.names: list[str] = []
        self.spellings: dict[int, str] = {}
        """How each id is written that is written in two ways."""

    def numbered(self, file: DataFile, rows: Rows, default: Any = None) -> list[int]:
        """Returns each row's number. `default` stands for the ids where the column is missing."""
        values = rows.columns.get(self._column, [default] * len(rows))
        numbers = []
        for value, place in zip(values, rows.places, strict=True):
            try:
                numbers.append(self._numbers[value])
            except (KeyError, TypeError):
                numbers.append(self._added(file, value, place))
        return numbers

    def _added(self, file: DataFile, value: Any, place: Place) -> int:
        value = value.item() if isinstance(value, np.generic) else value
        if None in self._numbers and isinstance(value, float) and isnan(value):
            return UNKNOWN  # as pandas writes a missing number
        if (name := _name(value)) is None:
            message = f"`{self._column}` holds {str(value)[:40]}, not a whole number or text"
            raise file.fault(message, *place, code=DATA_DIFFERS)
        first = value
        if padded := _PADDED_NUMBER.fullmatch(name):
            first = self._unpadded.setdefault("".join(padded.groups("")), value)
        both = f"{json.dumps(first)} and {json.dumps(value)}"
        if _name(first) != name:
            message = f"`{self._column}` holds both {both}, which may be one id or two"
            fix = "write each id in one way, and give others other numbers"
            raise file.fault(message, *place, code=DATA_DIFFERS, help=fix)
        if first != value:
            self.spellings[self._numbers[first]] = both
        else:
            self._numbers[first] = len(self.names)
            self.names.append(name)
        return self._numbers.setdefault(value, self._numbers[first])


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Returns names sorted with their digits read as numbers: `agent_2` before `agent_10`."""

    def key(name: str) -> tuple[list[Any], str]:
        parts = re.split("([0-9]+)", name)
        numbers = [(len(digits := part.lstrip("0")), digits) for part in parts[1::2]]
        return list(zip(parts[::2], [*numbers, (-1, "")], strict=True)), name

    return sorted(names, key=key)


def _name(value: Any) -> str | None:
    """Returns the one spelling of an id. A float of 2**53 or more has lost its last digits."""
    if isinstance(value, str):
        return plain[1] if (plain := _PLAIN_NUMBER.fullmatch(value)) else value
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return str(int(value)) if is_whole or isinstance(value, int) else None
