"""A loaded dataset, read as the steps that a live env would have given."""

import zlib
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np

from shapewright.dataset.alignment import Alignment
from shapewright.dataset.columns import Columns
from shapewright.shapes import Specs
from shapewright.shapes.keys import following, group_of, is_carried
from shapewright.simulation.agent_status import flags
from shapewright.simulation.values import Array, Column

_CHUNK_BYTES = 8 * 2**20


class Dataset:
    """A loaded dataset, which is read by frames."""

    def __init__(
        self,
        specs: Specs,
        alignment: Alignment,
        columns: Mapping[str, Columns],
        spools: Mapping[str, IO[bytes]],
    ) -> None:
        self._alignment, self._columns, self._spools = alignment, columns, spools
        self._blanks = {key: Column(key, spec.over()).blank for key, spec in specs.items()}
        frame = sum(spec.bytes // spec.shape[0] for spec in specs.values())
        self._chunk = max(1, _CHUNK_BYTES // frame)
        self.first = {key: row for each in columns.values() for key, row in each.first.items()}
        """The first row of each key, as the file has it."""
        self.starts = alignment.starts
        """Whether a frame is an episode's first."""

    def __len__(self) -> int:
        return len(self._alignment)

    def chunks(self) -> Iterator[Array]:
        """The numbers of all frames, a few megabytes' worth at a time."""
        for start in range(0, len(self), self._chunk):
            yield np.arange(start, min(start + self._chunk, len(self)))

    def digest(self) -> int:
        """A checksum of all frames, which other files or another layout of them do not change."""
        total = zlib.crc32(self.starts.tobytes())
        for frames in self.chunks():
            for array in self.read(frames).values():
                total = zlib.crc32(array.tobytes(), total)
        return total

    def runs(self) -> Array:
        """The first frame of each stretch in which every step begins where the last one ended."""
        goes_on = self._alignment.linked.copy()
        for frames in self.chunks():
            found = self.read(np.r_[frames, (frames[-1] + 1) % len(self)])
            for key in filter(is_carried, found):
                if not key.startswith("next."):
                    same = found[following(key)][:-1] == found[key][1:]
                    goes_on[frames] &= same.reshape(len(frames), -1).all(1)
        return np.flatnonzero(np.r_[True, ~goes_on[:-1]])

    def read(self, frames: Array) -> dict[str, Array]:
        """Every key of the Plan's `env` stage and its `next` twin, as `[frame, ...]`.

        An absent agent's row is blank, but for the step at which it joins and the one after it
        has left: there it has what it sees first, or saw last.
        """
        found: dict[str, Array] = {}
        linked, last = self._alignment.linked, len(self) - 1
        playing, cut = {}, {}
        for group, table in self._alignment.rows.items():
            rows = table[frames]
            is_there = rows >= 0
            joining = np.where(
                linked[frames, None] & ~is_there, table[(frames + 1).clip(max=last)], -1
            )
            leaving = np.where(linked[frames - 1, None] & ~is_there, table[frames - 1], -1)
            own, joined, left = (self._records(group, each) for each in (rows, joining, leaving))
            for key in self._columns[group].carried:
                after = following(key)
                if group_of(key) is None:
                    self._share(found, (key, after), own, is_there)
                    continue
                found[key] = self._spread(key, (rows, own[key]), (leaving, left[after]))
                found[after] = self._spread(key, (rows, own[after]), (joining, joined[key]))
            for key in (f"{group}.action", following(f"{group}.reward")):
                found[key] = self._spread(key, (rows, own[key]))

            marks = self._alignment.marks[group][rows]
            terminated, truncated = ~is_there | marks["terminated"], is_there & marks["truncated"]
            found[f"{group}.mask"] = is_there
            found |= flags(following(f"{group}."), terminated, truncated)
            playing[group] = ~(terminated | truncated) | (joining >= 0)
            cut[group] = truncated & ~terminated
        over = np.asarray(~np.hstack(list(playing.values())).any(1))
        is_cut = over & np.hstack(list(cut.values())).any(1)
        for group in playing:
            found[following(f"{group}.mask")] = playing[group] | (cut[group] & over[:, None])
        return found | flags(following(""), over & ~is_cut, is_cut)

    def _records(self, group: str, rows: Array) -> Array:
        """Mapped anew each time, so that the pages do not pile up in this process."""
        mapped: Any = np.memmap(self._spools[group], self._columns[group].dtype, "r")
        return np.asarray(mapped[rows[rows >= 0]])

    def _spread(self, key: str, *parts: tuple[Array, Array]) -> Array:
        blank = self._blanks[key]
        result = np.broadcast_to(blank, (*parts[0][0].shape, *blank.shape)).copy()
        for rows, values in parts:
            result[rows >= 0] = values
        return result

    @staticmethod
    def _share(found: dict[str, Array], keys: tuple[str, str], own: Array, is_there: Array) -> None:
        """Every row of a frame has the state, so any will do."""
        for key in keys:
            empty = np.zeros((len(is_there), *own[key].shape[1:]), own[key].dtype)
            found.setdefault(key, empty)[is_there.nonzero()[0]] = own[key]
