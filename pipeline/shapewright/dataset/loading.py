"""Streams a dataset's files through the specs: the head of them, or all."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import accumulate, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from shapewright.building import build
from shapewright.dataset.agreement import (
    refuse_broken_turns,
    refuse_filled_padding,
    refuse_unlike_states,
    undeclared_turns,
)
from shapewright.dataset.alignment import REPEATED, Alignment, align
from shapewright.dataset.columns import CARRIED, Columns
from shapewright.dataset.frames import Dataset
from shapewright.dataset.identifiers import Identifiers
from shapewright.dataset.marks import MARK, PLACE, POSITIONS, UNKNOWN
from shapewright.dataset.records import Records
from shapewright.dataset.rows import ABSENT_ROWS_VERSION, FORMAT_VERSION, Block, DataFile, Rows
from shapewright.dataset.seats import empty_seats
from shapewright.dataset.turns import TurnDataset
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.data_codes import DATA_DIFFERS, ROWS_DIFFER, UNREADABLE_DATA
from shapewright.diagnostics.run_codes import MACHINE_LACKS
from shapewright.plan import COLUMNS, DatasetHead, DataSource
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.simulation.values import Array

_HEAD_ROWS, _HEAD_BYTES = 1000, 2**19
_FOREIGN_COLUMNS = {
    None: ("seat", "group_size", "is_absent"),
    FORMAT_VERSION: ("is_absent",),
    ABSENT_ROWS_VERSION: (),
}
"""By format: the names that mean nothing in it, since such a column is the user's own."""


def head(source: DataSource, specs: Specs) -> DatasetHead:
    """Returns what the first rows show. `specs` are those of the Plan's `env` stage."""
    reading, share = _Reading(source, specs), 1.0
    held = {group: [np.zeros(0, each.dtype)] for group, each in reading.columns.items()}
    for done, block in reading.blocks():
        for group, each in block:
            held[group].append(each)
        is_enough = sum(map(len, reading.marks)) >= _HEAD_ROWS or done >= _HEAD_BYTES
        if is_enough and reading.marks and done < reading.size:
            share = done / reading.size
            break
    arrays = {group: np.concatenate(held.pop(group)) for group in reading.columns}
    records = Records(reading.columns, arrays.__getitem__)
    alignment = reading.aligned(records, is_whole=share == 1)

    forms = {key: spec for each in reading.columns.values() for key, spec in each.forms.items()}
    warnings = [empty_seats(alignment.marks[g], g, size) for g, size in reading.roster.items()]
    warnings += [] if alignment.is_by_turns else undeclared_turns(alignment, records)
    found = tuple(filter(None, warnings))
    return DatasetHead(forms, len(alignment), share, reading.is_recorded, found)


@contextmanager
def loaded(source: DataSource, specs: Specs, scratch: Path | None = None) -> Iterator[Dataset]:
    """Checks every row. Records wait in nameless files, so memory holds only their marks."""
    reading = _Reading(source, specs)
    with ExitStack() as cleanup:
        try:
            spools = {
                group: cleanup.enter_context(tempfile.TemporaryFile(dir=scratch, buffering=0))
                for group in reading.columns
            }
            for _, block in reading.blocks():
                for group, each in block:
                    each.tofile(spools[group])
        except OSError as error:
            message = f"the dataset cannot be unpacked in `{scratch or tempfile.gettempdir()}`"
            raise Fault(MACHINE_LACKS(f"{message}: {error.strerror or error}")) from None

        def mapped(group: str) -> Array:
            """Maps the file anew each time, so that its pages do not pile up in this process."""
            return np.memmap(spools[group], reading.columns[group].dtype, "r+")

        def dataset(alignment: Alignment) -> Dataset:
            kind = TurnDataset if alignment.is_by_turns else Dataset
            return kind(
                specs,
                alignment,
                records,
                reading.blame,
                lambda: dataset(reading.by_index(alignment)),
            )

        records = Records(reading.columns, mapped)
        yield dataset(reading.aligned(records, is_whole=True))


class _Reading:
    def __init__(self, source: DataSource, specs: Specs) -> None:
        self._source, self._specs = source, specs
        self._unmet = {ours for ours in source.columns if ours != "policy_id"}
        """The columns that the config names, and no row has had."""
        self.roster = {group: axis.size for group, axis in agent_axes(specs).items()}
        taken = set(source.columns.values()) - source.columns.keys()
        self._names = {n: source.columns.get(n, n) for n in COLUMNS if n not in taken}
        """The file's name for each of ours. One that the file uses for another column has none."""
        needed = {theirs for ours, theirs in self._names.items() if ours != "policy_id"}
        self._files = [
            DataFile(Path(n), needed, source.unpack_limit, source.columns) for n in source.files
        ]
        self._episodes = Identifiers("eps_id")
        self._agents = Identifiers("agent_id", is_optional=True)
        self.columns = {group: Columns(group, specs, source) for group in self.roster}
        self.marks: list[Array] = []
        self.is_recorded = True
        self._sizes = []
        for file in self._files:
            with _blaming(file):
                self._sizes.append(file.path.stat().st_size)
        self.size = sum(self._sizes)

    def blocks(self) -> Iterator[tuple[float, list[tuple[str, Array]]]]:
        """How many bytes have been read, and the newest block's records with their groups."""
        for number, before in enumerate(accumulate([0, *self._sizes[:-1]])):
            for block in self._read(number):
                records = [each for rows in block.rows for each in self._records(number, rows)]
                yield before + block.share * self._sizes[number], records

    def aligned(self, records: Records, *, is_whole: bool) -> Alignment:
        """Returns where the rows that were read belong, if they make frames."""
        if not self.marks:
            raise Fault(UNREADABLE_DATA("the dataset has no rows", "dataset.path"))
        for ours in sorted(self._unmet):
            message = f"no row that was read has the column `{self._source.columns[ours]}`"
            key = f"dataset.columns.{ours}"
            raise Fault(DATA_DIFFERS(message, key, help="mend its name, or leave it out"))
        marks, self.marks = np.concatenate(self.marks), []
        alignment = align(marks, self.roster, self._agents.names, self.blame, is_whole=is_whole)
        for group, own in alignment.marks.items():
            (rows, later), _ = alignment.successive(group)
            records.continue_with(
                group, rows[own["lacks_next"][rows]], later[own["lacks_next"][rows]]
            )
        if not alignment.is_by_turns:
            refuse_unlike_states(alignment, records, self.blame)
        elif is_whole:
            refuse_broken_turns(alignment, records, self.blame)
        if is_whole:  # before that, a seat may be empty, and so another's
            refuse_filled_padding(alignment, records, self._specs, self.blame)
        return alignment

    def by_index(self, alignment: Alignment) -> Alignment:
        """Returns where the same rows would belong if they had no `agent_id`."""
        marks = np.concatenate(list(alignment.marks.values()))
        marks["agent_id"] = UNKNOWN
        return align(marks, self.roster, [], self.blame, is_whole=True)

    def blame(self, mark: Any, message: str, help: str | None = None) -> Fault:
        """Returns the Fault for the row of a mark."""
        if message == REPEATED and (both := self._episodes.spellings.get(int(mark["episode"]))):
            message += f", since the `eps_id` {both} are one episode"
            help = "if they are two, give them other ids"
        place = (int(mark[name]) or None for name in PLACE)
        return self._files[int(mark["file"])].fault(message, *place, code=ROWS_DIFFER, help=help)

    def _read(self, number: int) -> Iterator[Block]:
        file = self._files[number]
        with _blaming(file):
            yield from build(self._source.readers[self._source.files[str(file.path)]], file=file)

    def _records(self, number: int, rows: Rows) -> Iterator[tuple[str, Array]]:
        file = self._files[number]
        if rows.version not in _FOREIGN_COLUMNS:
            known = f"this version reads up to {ABSENT_ROWS_VERSION}"
            message = f"it is of format {rows.version}, and {known}"
            raise file.fault(message, *rows.places[0], help="upgrade Shapewright")
        self.is_recorded &= rows.version is not None
        foreign = _FOREIGN_COLUMNS[rows.version]
        given = {n: rows.columns[own] for n, own in self._names.items() if own in rows.columns}
        self._unmet -= given.keys()
        lacks_next = not self._source.needs_outcomes and "new_obs" not in given
        given = given if self._source.needs_outcomes else _with_outcomes(given, len(rows))
        rows = replace(rows, columns={n: c for n, c in given.items() if n not in foreign})
        group = self._group_of(file, rows)
        if sum(self.roster.values()) > 1:
            for name in ("eps_id", "t"):
                if name not in rows.columns:
                    message = f"the column `{name}` is missing, which joins several agents' rows"
                    raise file.fault(message, *rows.places[0], code=ROWS_DIFFER)
        for part, records, found in self.columns[group].read(file, rows):
            marks = np.zeros(len(part), MARK)
            for name, values in (dict.fromkeys(POSITIONS, UNKNOWN) | found).items():
                marks[name] = values
            marks["file"], marks["group"] = number, list(self.roster).index(group)
            for name, numbers in zip(PLACE, zip_longest(*part.places), strict=False):
                marks[name] = [each or 0 for each in numbers]
            # Without ids, a file counts as one episode, which only its done flags part.
            marks["episode"] = self._episodes.numbered(file, part, str(file.path))
            marks["agent_id"] = self._agents.numbered(file, part)
            marks["lacks_next"] = lacks_next
            marks["has_id"] = "eps_id" in part.columns
            self.marks.append(marks)
            yield group, records

    def _group_of(self, file: DataFile, rows: Rows) -> str:
        given, groups = self._source.policies, list(self.roster)
        group = given.get(rows.policy or "", rows.policy)
        if group in groups:
            return group
        if len(groups) == 1 and not (rows.policy and (given or rows.version)):
            return groups[0]
        found = f"the policy `{rows.policy}`" if rows.policy else "a batch with no policy"
        message = (
            f"{found} belongs to no group: there {'are' if groups[1:] else 'is'} {listing(groups)}"
        )
        fix = f"say whose it is: `dataset.policies: {{{rows.policy}: GROUP}}`"
        fix = fix if rows.policy else "give each row a `policy_id`, or use a `MultiAgentBatch`"
        raise file.fault(message, rows.places[0][0], code=ROWS_DIFFER, help=fix)


def _with_outcomes(columns: dict[str, Any], count: int) -> dict[str, Any]:
    """Returns columns with stand-ins for what follows each action, where they do not have it."""
    stand_ins: dict[str, Any] = {"rewards": np.zeros(count)}
    if "terminateds" not in columns:
        stand_ins["dones"] = np.zeros(count, bool)
    if "new_obs" not in columns:
        stand_ins |= {f"new_{name}": columns[name] for name in CARRIED if name in columns}
    return stand_ins | columns


@contextmanager
def _blaming(file: DataFile) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise file.fault(f"it cannot be read: {error.strerror or error}") from None
