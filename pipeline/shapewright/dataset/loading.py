"""Loads a dataset: only its first rows for `check`, or all rows for a run."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from shapewright.building import build
from shapewright.dataset import OBS_COLUMNS, DataFile, Rows, consistency
from shapewright.dataset.alignment import REPEATED_ROW, Alignment, align
from shapewright.dataset.column_names import candidates, check_unread
from shapewright.dataset.columns import GroupColumns
from shapewright.dataset.frames import Dataset, TurnDataset
from shapewright.dataset.identifiers import IdTable, check_empty_seats
from shapewright.dataset.records import PLACE, Records, RowError
from shapewright.dataset.rows import ABSENT_ROWS_VERSION, FORMAT_VERSION
from shapewright.diagnostics import Diagnostic, Fault, listing
from shapewright.diagnostics.run_codes import (
    DATA_DIFFERS,
    MACHINE_LACKS,
    ROWS_DIFFER,
    UNREADABLE_DATA,
)
from shapewright.envs.values import Array
from shapewright.plan import DatasetHead, DataSource
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes

_HEAD_ROWS, _HEAD_BYTES = 1000, 2**19
_SKIPPED_COLUMNS = {
    None: ("seat", "group_size", "is_absent"),
    FORMAT_VERSION: ("is_absent",),
    ABSENT_ROWS_VERSION: (),
}
"""Columns to ignore, by a file's `shapewright record` format version. None is for other tools."""


def head(source: DataSource, specs: Specs) -> DatasetHead:
    """Checks a dataset's first 1,000 or so rows against the env's specs, and summarises them."""
    loader, share = _Loader(source, specs), 1.0
    parts = {group: [np.zeros(0, dtype)] for group, dtype in loader.dtypes.items()}
    for bytes_read, block in loader.blocks():
        for group, array in block:
            parts[group].append(array)
        is_enough = sum(map(len, loader.meta)) >= _HEAD_ROWS or bytes_read >= _HEAD_BYTES
        if is_enough and loader.meta and bytes_read < loader.total_bytes:
            share = bytes_read / loader.total_bytes
            break
    arrays = {group: np.concatenate(parts.pop(group)) for group in loader.groups}
    alignment = loader.finish(Records(loader.dtypes, arrays.__getitem__), is_whole=share == 1)

    file_specs = {k: spec for g in loader.groups.values() for k, spec in g.file_specs.items()}
    warnings: list[Diagnostic] = []
    for group, size in loader.sizes.items():
        warnings += check_empty_seats(alignment.meta[group], group, size)
    unique_warnings = tuple(dict.fromkeys(warnings + loader.problems))
    return DatasetHead(file_specs, len(alignment), share, unique_warnings)


@contextmanager
def loaded(source: DataSource, specs: Specs, scratch: Path | None = None) -> Iterator[Dataset]:
    """Loads and checks the whole dataset, which is kept in temporary files in `scratch`."""
    loader = _Loader(source, specs)
    with ExitStack() as cleanup:
        try:
            files = {
                group: cleanup.enter_context(tempfile.TemporaryFile(dir=scratch, buffering=0))
                for group in loader.groups
            }
            for _, block in loader.blocks():
                for group, array in block:
                    array.tofile(files[group])
        except OSError as error:
            message = f"the dataset cannot be unpacked in `{scratch or tempfile.gettempdir()}`"
            raise Fault(MACHINE_LACKS(f"{message}: {error.strerror or error}")) from None

        def mapped(group: str) -> Array:
            """Maps the file anew each time, so that its pages do not pile up in this process."""
            return np.memmap(files[group], loader.dtypes[group], "r+")

        records = Records(loader.dtypes, mapped)
        alignment = loader.finish(records, is_whole=True)
        dataset_type = TurnDataset if alignment.is_by_turns else Dataset
        first = {key: row for group in loader.groups.values() for key, row in group.first.items()}
        yield dataset_type(specs, alignment, records, first, loader.locate)


class _Loader:
    """Reads a dataset's files piece by piece, and converts their rows to the specs."""

    def __init__(self, source: DataSource, specs: Specs) -> None:
        self._source, self._specs = source, specs
        self.sizes = {group: axis.size for group, axis in agent_axes(specs).items()}
        self.groups = {group: GroupColumns(group, specs, source) for group in self.sizes}
        self.dtypes = {group: columns.dtype for group, columns in self.groups.items()}
        self.meta: list[Array] = []
        self.problems: list[Diagnostic] = []
        unused = set(OBS_COLUMNS).difference(*(g.keys_by_column for g in self.groups.values()))
        names = candidates(source, unused | {f"new_{column}" for column in unused})
        del names["policy_id"]  # the readers split the rows by this column themselves
        needed = {name for aliases in names.values() for name in aliases}
        ignored = source.ignore_columns
        self._files = [
            DataFile(Path(path), needed, source.unpack_limit, source.columns, names, ignored)
            for path in source.files
        ]
        self._file_bytes = []
        for file in self._files:
            with _reporting_os_errors(file):
                self._file_bytes.append(file.path.stat().st_size)
        self.total_bytes = sum(self._file_bytes)
        self._files_with_new_obs: set[int] = set()
        self._unmatched = source.columns.keys() - {"policy_id"}
        """The columns that `dataset.columns` renames, but that no file has had so far."""
        self._episode_ids = IdTable("eps_id")
        self._agent_ids = IdTable("agent_id", is_optional=True)

    def blocks(self) -> Iterator[tuple[float, list[tuple[str, Array]]]]:
        """Yields `(bytes read so far, [(group, converted rows), ...])` for each piece of a file."""
        source, bytes_before = self._source, 0
        for number, (file, size) in enumerate(zip(self._files, self._file_bytes, strict=True)):
            with _reporting_os_errors(file):
                for block in build(source.readers[source.files[str(file.path)]], file=file):
                    nonempty = filter(len, block.rows)
                    records = [part for rows in nonempty for part in self._convert(number, rows)]
                    yield bytes_before + block.share * size, records
            bytes_before += size

    def finish(self, records: Records, *, is_whole: bool) -> Alignment:
        """Joins the rows that were read into frames, derives missing values, and checks them."""
        if not self.meta:
            raise Fault(UNREADABLE_DATA("the dataset has no rows", "dataset.path"))
        if column := min(self._unmatched, default=None):
            message = f"no row that was read has the column `{self._source.columns[column]}`"
            key = f"dataset.columns.{column}"
            raise Fault(DATA_DIFFERS(message, key, help="fix its name, or leave it out"))
        if errors := [problem for problem in self.problems if problem.severity == "error"]:
            raise Fault(errors[0])
        for columns in self.groups.values():
            self.problems += columns.check_action_units(is_whole=is_whole)
        meta, self.meta = np.concatenate(self.meta), []
        try:
            alignment = align(meta, self.sizes, self._agent_ids.names, is_whole=is_whole)
            consistency.derive_ends(alignment, self._source)
            consistency.derive_next(alignment, records, self._source)
            if not alignment.is_by_turns:
                consistency.check_states(alignment, records)
                if self._source.check_continuity:
                    self.problems += consistency.check_continuity(alignment, records, self._source)
                self.problems += consistency.check_undeclared_turns(alignment, records)
            elif is_whole:
                consistency.check_turns(alignment, records)
            if is_whole:  # while some agents are unread, a row may have another agent's seat
                consistency.check_padding(alignment, records, self._specs)
                consistency.check_unknown_next(alignment, records)
        except RowError as error:
            raise self.locate(error) from None
        return alignment

    def locate(self, error: RowError) -> Fault:
        meta, message, fix = error.meta, error.message, error.help
        spellings = self._episode_ids.spellings.get(int(meta["episode"]))
        if message == REPEATED_ROW and spellings:
            message += f", since the `eps_id` {spellings} are one episode"
            fix = "if they are two episodes, give them different ids"
        place = tuple(int(meta[name]) or None for name in PLACE)
        return self._files[int(meta["file"])].fault(message, place, fix, ROWS_DIFFER)

    def _convert(self, number: int, rows: Rows) -> Iterator[tuple[str, Array]]:
        """Yields `(group, converted rows)` for rows of file `number`, and extends `self.meta`."""
        file, place = self._files[number], rows.places[0]
        if rows.version not in _SKIPPED_COLUMNS:
            supported = f"this version reads up to {ABSENT_ROWS_VERSION}"
            message = f"the recording is of format {rows.version}, and {supported}"
            raise file.fault(message, place, "upgrade Shapewright")
        matched, skipped = file.match_columns(rows.columns), _SKIPPED_COLUMNS[rows.version]
        self.problems += check_unread(file, rows, matched, self._source)
        self._unmatched -= matched.keys()
        columns = {c: rows.columns[name] for c, name in matched.items() if c not in skipped}
        for column, values in columns.items():
            if len(values) != len(rows):
                message = f"`{matched[column]}` has {len(values):,} entries for {len(rows):,} steps"
                raise file.mismatch(message, place)
        placeholders = _placeholders(columns, len(rows), self._source)
        if "new_obs" in columns:
            self._files_with_new_obs.add(number)
        elif number in self._files_with_new_obs and self._source.needs_outcomes:
            placeholders.pop("new_obs", None)  # earlier rows have it, so these rows are damaged
        rows = replace(rows, columns=placeholders | columns)
        group = self._group_of(file, rows)
        for name in ("eps_id", "t"):
            if name not in columns and sum(self.sizes.values()) > 1:
                message = f"the column `{name}` is missing, which joins several agents' rows"
                raise file.fault(message, place, code=ROWS_DIFFER)
        for part, records, meta in self.groups[group].convert(file, rows):
            meta["file"], meta["group"] = number, list(self.sizes).index(group)
            for name, positions in zip(PLACE, zip_longest(*part.places), strict=False):
                meta[name] = [position or 0 for position in positions]
            # Without ids, all rows of a file get one id, and only their flags split episodes.
            meta["episode"] = self._episode_ids.encode(file, part, str(file.path))
            meta["agent_id"] = self._agent_ids.encode(file, part)
            meta["lacks_next"] = "new_obs" not in columns
            meta["lacks_ends"] = not columns.keys() & {"dones", "terminateds"}
            meta["has_id"] = "eps_id" in columns
            self.meta.append(meta)
            yield group, records

    def _group_of(self, file: DataFile, rows: Rows) -> str:
        policies, groups = self._source.policies, list(self.sizes)
        group = policies.get(rows.policy or "", rows.policy)
        if group in groups:
            return group
        if len(groups) == 1 and not (rows.policy and (policies or rows.version)):
            return groups[0]
        subject = f"the policy `{rows.policy}`" if rows.policy else "a batch with no policy"
        verb = "are" if groups[1:] else "is"
        message = f"{subject} belongs to no group: there {verb} {listing(groups)}"
        fix = f"assign it to a group: `dataset.policies: {{{rows.policy}: GROUP}}`"
        fix = fix if rows.policy else "give each row a `policy_id`, or use a `MultiAgentBatch`"
        raise file.fault(message, rows.places[0][:1], fix, ROWS_DIFFER)


def _placeholders(columns: dict[str, Any], count: int, source: DataSource) -> dict[str, Any]:
    """Returns stand-ins for columns that a file may omit, so that its rows can be converted.

    Rewards and dones are zeros, and `new_obs` repeats `obs`. Those needed are filled in later.
    """
    result: dict[str, Any] = {} if source.needs_outcomes else {"rewards": np.zeros(count)}
    if "terminateds" not in columns and (source.episode_end or not source.needs_outcomes):
        result["dones"] = np.zeros(count, bool)
    if "new_obs" not in columns:
        result |= {f"new_{name}": columns[name] for name in OBS_COLUMNS if name in columns}
    return result


@contextmanager
def _reporting_os_errors(file: DataFile) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise file.fault(f"the file cannot be read: {error.strerror or error}") from None
