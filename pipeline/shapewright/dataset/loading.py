"""Streams a dataset's files through the specs: the head of them, or all."""

import tempfile
from collections.abc import Iterator, Mapping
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
    shifted_columns,
    undeclared_turns,
)
from shapewright.dataset.alignment import REPEATED, Alignment, align
from shapewright.dataset.columns import CARRIED, Columns, root_of
from shapewright.dataset.frames import Dataset
from shapewright.dataset.identifiers import Identifiers
from shapewright.dataset.marks import MARK, PLACE, POSITIONS, UNKNOWN
from shapewright.dataset.names import candidates, lookalikes
from shapewright.dataset.outcomes import derive_next, refuse_unknown_next, settle_ends
from shapewright.dataset.records import Records
from shapewright.dataset.rows import ABSENT_ROWS_VERSION, FORMAT_VERSION, Block, DataFile, Rows
from shapewright.dataset.seats import empty_seats
from shapewright.dataset.turns import TurnDataset
from shapewright.diagnostics import Diagnostic, Fault, listing
from shapewright.diagnostics.data_codes import (
    DATA_DIFFERS,
    ROWS_DIFFER,
    UNREADABLE_DATA,
    UNVERIFIED,
)
from shapewright.diagnostics.run_codes import MACHINE_LACKS
from shapewright.envs.values import Array
from shapewright.plan import DatasetHead, DataSource
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import under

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
    found = tuple(dict.fromkeys(filter(None, [*warnings, *reading.warnings])))
    return DatasetHead(forms, len(alignment), share, found)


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
        undeclared = [
            prefix + column
            for column in CARRIED
            for prefix in ("", "new_")
            if not any(under(key, root_of(column, g)) for key in specs for g in self.roster)
        ]
        names = candidates(source, undeclared)
        del names["policy_id"]  # the readers part the rows by it
        needed = {name for own in names.values() for name in own}
        ignored = source.ignore_columns
        self._files = [
            DataFile(Path(path), needed, source.unpack_limit, source.columns, names, ignored)
            for path in source.files
        ]
        self._files_with_next: set[int] = set()
        self._unread: dict[str, Fault] = {}
        """For each column that seems to matter and is not read, the Fault that names it."""
        self.warnings: list[Diagnostic] = []
        self._episodes = Identifiers("eps_id")
        self._agents = Identifiers("agent_id", is_optional=True)
        self.columns = {group: Columns(group, specs, source) for group in self.roster}
        self.marks: list[Array] = []
        self._sizes = []
        for file in self._files:
            with _blaming(file):
                self._sizes.append(file.path.stat().st_size)
        self.size = sum(self._sizes)

    def blocks(self) -> Iterator[tuple[float, list[tuple[str, Array]]]]:
        """How many bytes have been read, and the newest block's records with their groups."""
        for number, before in enumerate(accumulate([0, *self._sizes[:-1]])):
            for block in self._read(number):
                filled = filter(len, block.rows)
                records = [each for rows in filled for each in self._records(number, rows)]
                yield before + block.share * self._sizes[number], records

    def aligned(self, records: Records, *, is_whole: bool) -> Alignment:
        """Returns where the rows that were read belong, if they make frames."""
        if not self.marks:
            raise Fault(UNREADABLE_DATA("the dataset has no rows", "dataset.path"))
        for ours in sorted(self._unmet):
            message = f"no row that was read has the column `{self._source.columns[ours]}`"
            key = f"dataset.columns.{ours}"
            raise Fault(DATA_DIFFERS(message, key, help="mend its name, or leave it out"))
        for fault in self._unread.values():
            raise fault
        self._check_action_units(is_whole=is_whole)
        marks, self.marks = np.concatenate(self.marks), []
        alignment = align(marks, self.roster, self._agents.names, self.blame, is_whole=is_whole)
        settle_ends(alignment, self._source, self.blame)
        derive_next(alignment, records, self._source)
        if not alignment.is_by_turns:
            refuse_unlike_states(alignment, records, self.blame)
            if self._source.check_continuity:
                self.warnings += shifted_columns(alignment, records, self._source, self.blame)
            self.warnings += undeclared_turns(alignment, records)
        elif is_whole:
            refuse_broken_turns(alignment, records, self.blame)
        if is_whole:  # before that, a seat may be empty, and so another's
            refuse_filled_padding(alignment, records, self._specs, self.blame)
            refuse_unknown_next(alignment, records, self.blame)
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

    def _check_action_units(self, *, is_whole: bool) -> None:
        """Refuses actions that may or may not be normalised. Later rows may settle a head's."""
        for group, columns in self.columns.items():
            if columns.may_be_normalised and not columns.exceeds_unit_range:
                message = f"the actions of `{group}` all lie in [-1, 1], so they may be normalised"
                fix = "set `dataset.actions` to `normalised`, or to `env` for the env's own units"
                if is_whole:
                    raise Fault(DATA_DIFFERS(message, "dataset.actions", help=fix))
                self.warnings.append(UNVERIFIED(message, "dataset.actions", help=fix))

    def _note_unread(self, file: DataFile, rows: Rows, chosen: Mapping[str, str]) -> None:
        """Notes the unread columns that seem to hold what the chosen columns do not say."""
        for name, column in lookalikes(rows.names, chosen.values(), file.ignored):
            is_flag = column == "truncateds"
            if not is_flag and column in chosen:
                continue
            if column == "new_obs" and not self._source.needs_outcomes:
                continue
            meaning = "an episode flag" if is_flag else f"`{column}`"
            message = f"the column `{name}` looks like {meaning}, but is not read"
            targets = ("terminateds", "truncateds", "dones", "episode_starts")
            keys = listing(
                (f"dataset.columns.{c}" for c in (targets if is_flag else [column])), "or"
            )
            fix = f"name it in {keys}; or list it in `dataset.ignore_columns`"
            if is_flag and len(chosen.keys() & targets[:3]) > 1:  # both kinds of ending are known
                self.warnings.append(UNVERIFIED(message, "dataset.path", help=fix))
            elif name not in self._unread:
                self._unread[name] = file.fault(
                    message, rows.places[0][0], code=DATA_DIFFERS, help=fix
                )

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
        foreign = _FOREIGN_COLUMNS[rows.version]
        chosen = file.chosen(rows.columns)
        self._note_unread(file, rows, chosen)
        given = {ours: rows.columns[name] for ours, name in chosen.items() if ours not in foreign}
        self._unmet -= chosen.keys()
        for ours, column in given.items():
            if len(column) != len(rows):
                message = f"`{chosen[ours]}` has {len(column):,} entries for {len(rows):,} steps"
                raise file.fault(message, *rows.places[0], code=DATA_DIFFERS)
        stand_ins = _stand_ins(given, len(rows), self._source)
        if "new_obs" in given:
            self._files_with_next.add(number)
        elif number in self._files_with_next and self._source.needs_outcomes:
            stand_ins.pop("new_obs", None)  # this row is damaged, since earlier ones have it
        rows = replace(
            rows,
            columns=stand_ins | given,
            in_env_units=rows.in_env_units or rows.version is not None,
        )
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
            marks["lacks_next"] = "new_obs" not in given
            marks["lacks_ends"] = not given.keys() & {"dones", "terminateds"}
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


def _stand_ins(columns: dict[str, Any], count: int, source: DataSource) -> dict[str, Any]:
    """Returns placeholders for the columns that the algorithm ignores, or that are derived."""
    stand_ins: dict[str, Any] = {} if source.needs_outcomes else {"rewards": np.zeros(count)}
    if "terminateds" not in columns and (source.episode_end or not source.needs_outcomes):
        stand_ins["dones"] = np.zeros(count, bool)
    if "new_obs" not in columns:
        stand_ins |= {f"new_{name}": columns[name] for name in CARRIED if name in columns}
    return stand_ins


@contextmanager
def _blaming(file: DataFile) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise file.fault(f"it cannot be read: {error.strerror or error}") from None
