"""What a dataset's reader is given, and what it gives."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from shapewright.diagnostics import Code, Fault, Origin
from shapewright.diagnostics.data_codes import UNREADABLE_DATA

FORMAT_VERSION = 1
"""Of the columns that `record` writes."""
ABSENT_ROWS_VERSION = 2
"""Of rows that have the column `is_absent`. A reader of format 1 would take them for the living."""

Place = tuple[int | None, ...]
"""A row's line, its number within that or else within the file, and perhaps its item of an array.

All count from 1.
"""


@dataclass(frozen=True)
class DataFile:
    """One file of a dataset, with what its reader needs to know."""

    path: Path
    columns: Collection[str]
    """Those that are needed. A reader passes over the others."""
    unpack_limit: int
    """The most bytes that one compressed value may grow to."""

    def fault(
        self,
        message: str,
        line: int | None = None,
        row: int | None = None,
        item: int | None = None,
        *,
        code: Code = UNREADABLE_DATA,
        help: str | None = None,
    ) -> Fault:
        here = Path.cwd()
        name = str(self.path.relative_to(here) if self.path.is_relative_to(here) else self.path)
        where = [f"{noun} {n}" for noun, n in (("line", line), ("item", item), ("row", row)) if n]
        message = f"{', '.join([f'`{name}`', *where])}: {message}"
        return Fault(code(message, "dataset.path", help=help, origin=Origin("", name, line)))


@dataclass(frozen=True)
class Rows:
    """Steps of single agents, under RLlib's column names. Values are as the file has them."""

    policy: str | None
    columns: Mapping[str, Any]
    """Each is a list or an array, with an item for each row. A writer may get mappings of them."""
    places: Sequence[Place]
    version: Any = None
    """Set in what `record` wrote."""

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, part: slice) -> Self:
        columns = {name: column[part] for name, column in self.columns.items()}
        return replace(self, columns=columns, places=self.places[part])


class Block(NamedTuple):
    """A stretch of a file, small enough to hold in memory."""

    rows: Sequence[Rows]
    share: float = 1.0
    """How much of the file has been read, this included."""
