"""What a dataset's reader is given, and what it gives."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from shapewright.diagnostics import Code, Fault, Origin, listing
from shapewright.diagnostics.data_codes import UNREADABLE_DATA

FORMAT_VERSION = 1
"""Of the columns that `record` writes."""
ABSENT_ROWS_VERSION = 2
"""Of rows that have the column `is_absent`. A reader of format 1 would take them for the living."""

Place = tuple[int | None, ...]
"""A row's line, its number within that or else within the file, and perhaps its item of an array.

All count from 1.
"""


def renaming(column: str, names: Sequence[str]) -> str:
    """Returns the help for a column that a file with these names lacks."""
    return f"it has {listing(names[:20])}; say which it is with `dataset.columns.{column}`"


@dataclass(frozen=True)
class DataFile:
    """One file of a dataset, with what its reader needs to know."""

    path: Path
    columns: Collection[str]
    """Those that are needed, by the file's names. A reader passes over the others."""
    unpack_limit: int
    """The most bytes that one compressed value may grow to."""
    names: Mapping[str, str] = field(default_factory=dict)
    """`dataset.columns`."""
    candidates: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names under which each of our columns is looked for, in order of preference."""
    ignored: Collection[str] = ()
    """`dataset.ignore_columns`."""

    def chosen(self, names: Collection[str]) -> dict[str, str]:
        """Returns which of the file's `names` is read as each of our columns."""
        return {
            column: name
            for column, candidates in self.candidates.items()
            for name in reversed(candidates)
            if name in names
        }

    def name_of(self, column: str) -> str:
        return self.names.get(column, column)

    def require_any(self, wanted: Collection[str], names: Sequence[str]) -> None:
        """Raises a Fault if none of the file's `names` is wanted."""
        if not wanted:
            raise self.fault(
                "it has none of the columns that are needed", help=renaming("obs", names)
            )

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
    """Steps of single agents, under the file's column names. Values are as the file has them."""

    policy: str | None
    columns: Mapping[str, Any]
    """Each is a list or an array, with an item for each row. A writer may get mappings of them."""
    places: Sequence[Place]
    version: Any = None
    """Set in what `record` wrote."""
    names: Sequence[str] = ()
    """Those of all the file's columns, for a message."""
    in_env_units: bool = False
    """Whether the format guarantees that continuous actions are not normalised."""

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
