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
"""The format version that `shapewright record` writes, unless it needs `ABSENT_ROWS_VERSION`."""
ABSENT_ROWS_VERSION = 2
"""The format version of recordings with `is_absent` rows, which hold a dead agent's reward."""

OBS_COLUMNS = ("obs", "action_mask", "acting", "state")
"""The columns that describe the moment before a step. `new_NAME` describes the moment after."""

Place = tuple[int | None, ...]
"""A row's position for errors, from 1: `(line, row in batch[, JSON item])`. Any may be None."""


@dataclass(frozen=True)
class DataFile:
    """One file of a dataset, and the settings that its reader needs."""

    path: Path
    columns: Collection[str]
    """Every name that a needed column may have in the file. A reader skips other columns."""
    unpack_limit: int
    """The most bytes that one compressed value may unpack to."""
    names: Mapping[str, str]
    """Maps our column names to the file's, as set in `dataset.columns`: `{"obs": "s"}`."""
    candidates: Mapping[str, Sequence[str]]
    """Maps each of our columns, such as `actions`, to the names it may have here, best first."""
    ignored: Collection[str]
    """The file's columns that the user has told us to skip, in `dataset.ignore_columns`."""

    def match_columns(self, names: Collection[str]) -> dict[str, str]:
        """Maps our column names to those among a file's `names`, as in `{"actions": "acts"}`."""
        return {
            column: name
            for column, candidates in self.candidates.items()
            for name in reversed(candidates)
            if name in names
        }

    def name_of(self, column: str) -> str:
        """Returns the file's name for our `column` if `dataset.columns` sets one, else `column`."""
        return self.names.get(column, column)

    def require_any(self, matched: Collection[str], names: Sequence[str]) -> None:
        """Raises a Fault if no needed column was `matched` among the file's column `names`."""
        if not matched:
            message = "the file has none of the columns that are needed"
            raise self.fault(message, help=renaming_help("obs", names))

    def fault(
        self, message: str, place: Place = (), help: str | None = None, code: Code = UNREADABLE_DATA
    ) -> Fault:
        """Returns a Fault whose message starts with this file's name and the row's `place`."""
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
    """A table of one policy's rows, with a file's own column names. A row is one agent's step."""

    policy: str | None
    columns: Mapping[str, Any]
    """A list or an array for each column. A writer gets a Dict observation as a nested mapping."""
    places: Sequence[Place]
    version: Any = None
    """The format version, if `shapewright record` wrote the rows."""
    names: Sequence[str] = ()
    """The names of all the file's columns, including the skipped columns."""
    in_env_units: bool = False
    """True if continuous actions are known to be in env units, and not scaled to [-1, 1]."""

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, part: slice) -> Self:
        columns = {name: column[part] for name, column in self.columns.items()}
        return replace(self, columns=columns, places=self.places[part])


class Block(NamedTuple):
    """The rows from one piece of a file, small enough to hold in memory. Readers yield these."""

    rows: Sequence[Rows]
    share: float = 1.0
    """The fraction of the file that has been read, including this block."""


def missing_package(name: str, requirement: str) -> Fault:
    """Returns the Fault for a package that a format needs. `requirement` is what pip installs."""
    message = f"this data needs the package `{name}`, which is not installed"
    return Fault(MACHINE_LACKS(message, "dataset.path", help=f"run `pip install {requirement}`"))


def renaming_help(column: str, names: Sequence[str]) -> str:
    """Returns help text that says to pick the missing `column` from the file's column `names`."""
    return f"the file has {listing(names[:20])}; name the right one in `dataset.columns.{column}`"


def key_prefix(column: str, group: str) -> str:
    """Returns the key of a column, such as `archers.observation` for `obs`. Dicts nest under it."""
    return {"obs": f"{group}.observation", "state": STATE}.get(column, f"{group}.{column}")


def rows_of(
    steps: Mapping[str, Array], groups: Sequence[str], episode: str, start: int
) -> Iterator[Rows]:
    """Converts `[time, ...]` steps of one episode to dataset rows, and yields a `Rows` per group.

    `start` is the first step's `t`. An agent has a row where it is alive or gets a reward.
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
