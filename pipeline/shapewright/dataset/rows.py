"""The files and rows that a dataset format's reader and writer work with."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from shapewright.diagnostics import Code, Fault, Origin, listing
from shapewright.diagnostics.run_codes import DATA_DIFFERS, MACHINE_LACKS, UNREADABLE_DATA
from shapewright.envs.values import Array
from shapewright.shapes.keys import STATE, following, subtree, under

FORMAT_VERSION = 1
"""The version of the columns that `shapewright record` writes."""
ABSENT_ROWS_VERSION = 2
"""The version of rows with the column `is_absent`, which a reader of version 1 would misread."""

OBS_COLUMNS = ("obs", "action_mask", "acting", "state")
"""The columns that describe the moment before a step. `new_NAME` describes the moment after."""

Place = tuple[int | None, ...]
"""A row's location, counted from 1: `(line, row)`, or `(line, row, item)` in a JSON array."""


@dataclass(frozen=True)
class DataFile:
    """One file of a dataset, and the settings that its reader needs."""

    path: Path
    columns: Collection[str]
    """Every name that a needed column may have in the file. A reader skips other columns."""
    unpack_limit: int
    """The most bytes that one compressed value may unpack to."""
    names: Mapping[str, str]
    """`dataset.columns`: the user's name for a standard column."""
    candidates: Mapping[str, Sequence[str]]
    """For each standard column, the names to look for, in order of preference."""
    ignored: Collection[str]
    """`dataset.ignore_columns`."""

    def match_columns(self, names: Collection[str]) -> dict[str, str]:
        """Maps each standard column that the file has to its name among the file's `names`."""
        return {
            column: name
            for column, candidates in self.candidates.items()
            for name in reversed(candidates)
            if name in names
        }

    def name_of(self, column: str) -> str:
        """Returns the name that `dataset.columns` gives to a column, or else its standard name."""
        return self.names.get(column, column)

    def require_any(self, matched: Collection[str], names: Sequence[str]) -> None:
        """Raises a Fault that lists the file's column `names`, if `matched` is empty."""
        if not matched:
            message = "the file has none of the columns that are needed"
            raise self.fault(message, help=renaming_help("obs", names))

    def fault(
        self, message: str, place: Place = (), help: str | None = None, code: Code = UNREADABLE_DATA
    ) -> Fault:
        """Returns a Fault that names this file and a place in it, by default as unreadable."""
        cwd = Path.cwd()
        name = str(self.path.relative_to(cwd) if self.path.is_relative_to(cwd) else self.path)
        line, row, item = (*place, None, None, None)[:3]
        where = [f"{noun} {n}" for noun, n in (("line", line), ("item", item), ("row", row)) if n]
        message = f"{', '.join([f'`{name}`', *where])}: {message}"
        return Fault(code(message, "dataset.path", help=help, origin=Origin("", name, line)))

    def mismatch(self, message: str, place: Place = (), help: str | None = None) -> Fault:
        """Returns a Fault for values that can be read, but do not fit the specs or each other."""
        return self.fault(message, place, help, DATA_DIFFERS)


@dataclass(frozen=True)
class Rows:
    """Steps of single agents of one policy, with the file's own column names and values."""

    policy: str | None
    columns: Mapping[str, Any]
    """A list or an array for each column. A writer gets a Dict observation as a nested mapping."""
    places: Sequence[Place]
    version: Any = None
    """The format version, if `shapewright record` wrote the rows."""
    names: Sequence[str] = ()
    """The names of all the file's columns, including the skipped columns."""
    in_env_units: bool = False
    """Whether the format guarantees that continuous actions are not normalised."""

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, part: slice) -> Self:
        columns = {name: column[part] for name, column in self.columns.items()}
        return replace(self, columns=columns, places=self.places[part])


class Block(NamedTuple):
    """A part of a file that is small enough to hold in memory."""

    rows: Sequence[Rows]
    share: float = 1.0
    """The fraction of the file that has been read, including this block."""


def missing_package(name: str, requirement: str) -> Fault:
    """Returns the Fault for a package that a format needs. `requirement` is what pip installs."""
    message = f"this data needs the package `{name}`, which is not installed"
    return Fault(MACHINE_LACKS(message, "dataset.path", help=f"run `pip install {requirement}`"))


def renaming_help(column: str, names: Sequence[str]) -> str:
    """Returns the advice for a standard column that is not among a file's column `names`."""
    return f"the file has {listing(names[:20])}; name the right one in `dataset.columns.{column}`"


def key_prefix(column: str, group: str) -> str:
    """Returns the key that one of the `OBS_COLUMNS` fills, or the prefix of its several keys."""
    return {"obs": f"{group}.observation", "state": STATE}.get(column, f"{group}.{column}")


def rows_of(
    steps: Mapping[str, Array], groups: Sequence[str], episode: str, start: int
) -> Iterator[Rows]:
    """Yields the rows that record a live env's `[time, ...]` steps of an episode, from `start` on.

    An agent has a row where it is alive or gets a reward. Steps with nobody alive are dropped.
    """
    first_index = 0
    is_running = np.hstack([steps[f"{group}.mask"] for group in groups]).any(1, keepdims=True)
    for group in groups:
        alive = steps[f"{group}.mask"]
        has_reward = is_running & (steps[following(f"{group}.reward")][..., 0] != 0)
        seat, t = (alive | has_reward).T.nonzero()
        columns: dict[str, Any] = {}
        for column in OBS_COLUMNS:
            index, prefix = t if column == "state" else (t, seat), key_prefix(column, group)
            for name, root in ((column, prefix), (f"new_{column}", following(prefix))):
                if leaves := {key: steps[key][index] for key in steps if under(key, root)}:
                    columns[name] = subtree(leaves, root)
        columns["actions"] = steps[f"{group}.action"][t, seat]
        for name in ("reward", "terminated", "truncated"):
            columns[f"{name}s"] = steps[following(f"{group}.{name}")][t, seat, 0]
        columns |= {"t": start + t, "agent_index": first_index + seat, "seat": seat}
        columns["eps_id"] = np.full(len(t), episode)
        columns["group_size"] = np.full(len(t), alive.shape[1])
        first_index += alive.shape[1]
        version = FORMAT_VERSION
        if (is_absent := ~alive[t, seat]).any():
            columns["is_absent"], version = is_absent, ABSENT_ROWS_VERSION
        if len(t):
            yield Rows(group, columns, [(None, None)] * len(t), version)
