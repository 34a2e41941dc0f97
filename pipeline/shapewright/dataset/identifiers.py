"""Numbers the values of the columns `eps_id` and `agent_id`."""

import json
import re
from math import isnan
from typing import Any

import numpy as np

from shapewright.dataset.metadata import UNKNOWN
from shapewright.dataset.rows import DataFile, Place, Rows

_PLAIN_NUMBER = re.compile(r"(0|-?[1-9][0-9]*)(?:\.0+)?")
_PADDED_NUMBER = re.compile(r"\s*(?:\+|(-))?0*([0-9]+)(?:\.0*)?\s*")


class IdTable:
    """Numbers a column's ids in order of appearance. 7, 7.0, "7" and "7.0" are one id."""

    def __init__(self, column: str, *, is_optional: bool = False) -> None:
        self._column = column
        self._numbers: dict[Any, int] = {None: UNKNOWN} if is_optional else {}
        self._first_by_digits: dict[str, Any] = {}
        self.names: list[str] = []
        self.spellings: dict[int, str] = {}
        """For each id that the data spells in two ways, both spellings."""

    def encode(self, file: DataFile, rows: Rows, default: Any = None) -> list[int]:
        """Returns the number of each row's id. `default` is the id if the column is missing."""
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
    """Returns an id's canonical spelling, or None if it is neither text nor an exact integer."""
    if isinstance(value, str):
        return plain[1] if (plain := _PLAIN_NUMBER.fullmatch(value)) else value
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return str(int(value)) if is_whole or isinstance(value, int) else None
