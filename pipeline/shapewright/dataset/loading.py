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
from shapewright.dataset.alignment import MARK, UNKNOWN, Alignment, align
from shapewright.dataset.columns import COLUMNS, POSITIONS, Columns
from shapewright.dataset.frames import Dataset
from shapewright.dataset.rows import FORMAT_VERSION, Block, DataFile, Rows
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.data_codes import DATA_DIFFERS, ROWS_DIFFER, UNREADABLE_DATA
from shapewright.diagnostics.run_codes import MACHINE_LACKS
from shapewright.plan import DatasetHead, DataSource
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.simulation.values import Array

PLACE = ("line", "row", "item")
_HEAD_ROWS, _HEAD_BYTES = 1000, 2**19


def head(source: DataSource, specs: Specs) -> DatasetHead:
    """`specs` are those of the Plan's `env` stage."""
    reading, share = _Reading(source, specs), 1.0
    for done, _ in reading.blocks():
        is_enough = sum(map(len, reading.marks)) >= _HEAD_ROWS or done >= _HEAD_BYTES
        if is_enough and reading.marks and done < reading.size:
            share = done / reading.size
            break
    forms = {key: spec for each in reading.columns.values() for key, spec in each.forms.items()}
    return DatasetHead(forms, len(reading.aligned(is_whole=share == 1)), share, reading.is_recorded)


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
            for _, records in reading.blocks():
                for group, each in records:
                    each.tofile(spools[group])
        except OSError as error:
            message = f"the dataset cannot be unpacked in `{scratch or tempfile.gettempdir()}`"
            raise Fault(MACHINE_LACKS(f"{message}: {error.strerror or error}")) from None
        yield Dataset(specs, reading.aligned(is_whole=True), reading.columns, spools)


class _Reading:
    def __init__(self, source: DataSource, specs: Specs) -> None:
        self._source = source
        self._roster = {group: axis.size for group, axis in agent_axes(specs).items()}
        self._files = [DataFile(Path(name), COLUMNS, source.unpack_limit) for name in source.files]
        self._episodes: dict[Any, int] = {}
        self.columns = {group: Columns(group, specs, source) for group in self._roster}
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

    def aligned(self, *, is_whole: bool) -> Alignment:
        if not self.marks:
            raise Fault(UNREADABLE_DATA("the dataset has no rows", "dataset.path"))
        marks, self.marks = np.concatenate(self.marks), []
        return align(marks, self._roster, self._blame, is_whole=is_whole)

    def _read(self, number: int) -> Iterator[Block]:
        file = self._files[number]
        with _blaming(file):
            yield from build(self._source.readers[self._source.files[str(file.path)]], file=file)

    def _records(self, number: int, rows: Rows) -> Iterator[tuple[str, Array]]:
        file = self._files[number]
        if rows.version not in (None, FORMAT_VERSION):
            message = f"it is of format {rows.version}, and this version reads {FORMAT_VERSION}"
            raise file.fault(message, *rows.places[0], help="upgrade Shapewright")
        self.is_recorded &= rows.version is not None
        if rows.version is None:  # in any other data, such a column is the user's own
            rows = replace(rows, columns={n: c for n, c in rows.columns.items() if n != "seat"})
        group = self._group_of(file, rows)
        if sum(self._roster.values()) > 1:
            for name in ["eps_id", "t", *["agent_index"] * (self._roster[group] > 1)]:
                if name not in rows.columns:
                    message = f"the column `{name}` is missing, which joins several agents' rows"
                    raise file.fault(message, *rows.places[0], code=ROWS_DIFFER)
        for part, records, found in self.columns[group].read(file, rows):
            marks = np.zeros(len(part), MARK)
            for name, values in (dict.fromkeys(POSITIONS, UNKNOWN) | found).items():
                marks[name] = values
            marks["file"], marks["group"] = number, list(self._roster).index(group)
            for name, numbers in zip(PLACE, zip_longest(*part.places), strict=False):
                marks[name] = [each or 0 for each in numbers]
            marks["episode"], marks["has_id"] = self._numbered(file, part), "eps_id" in part.columns
            self.marks.append(marks)
            yield group, records

    def _group_of(self, file: DataFile, rows: Rows) -> str:
        given, groups = self._source.policies, list(self._roster)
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

    def _numbered(self, file: DataFile, rows: Rows) -> list[int]:
        """Episodes are numbered as they are met. Without ids, only done flags part them."""
        ids = rows.columns.get("eps_id", [file.path] * len(rows))
        ids = ids.tolist() if isinstance(ids, np.ndarray) else ids
        for each, place in zip(ids, rows.places, strict=True):
            is_whole = isinstance(each, float) and each.is_integer() and abs(each) < 2**53
            if not (is_whole or isinstance(each, int | str | np.integer | Path)):
                message = f"`eps_id` holds {str(each)[:40]}, not a whole number or text"
                raise file.fault(message, *place, code=DATA_DIFFERS)
        return [self._episodes.setdefault(each, len(self._episodes)) for each in ids]

    def _blame(self, mark: Any, message: str) -> Fault:
        place = (int(mark[name]) or None for name in PLACE)
        return self._files[int(mark["file"])].fault(message, *place, code=ROWS_DIFFER)


@contextmanager
def _blaming(file: DataFile) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise file.fault(f"it cannot be read: {error.strerror or error}") from None
