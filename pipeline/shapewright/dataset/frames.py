"""A loaded dataset, read as the steps that a live env would have given."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from shapewright.dataset.alignment import Alignment
from shapewright.dataset.marks import Blame
from shapewright.dataset.records import Records, chunked, same
from shapewright.diagnostics import Fault
from shapewright.envs.agent_status import flags
from shapewright.envs.values import Array, Column
from shapewright.shapes import Specs
from shapewright.shapes.keys import following, group_of, is_carried
from shapewright.shapes.padding import exists


class Dataset:
    """A loaded dataset, which is read by frames.

    `by_index` makes the same dataset with its agents seated by `agent_index`.
    """

    def __init__(
        self,
        specs: Specs,
        alignment: Alignment,
        records: Records,
        blame: Blame,
        by_index: Callable[[], "Dataset"],
    ) -> None:
        self._alignment, self._records = alignment, records
        self._blame, self._by_index = blame, by_index
        self._blanks = {key: Column(key, spec.over()).blank for key, spec in specs.items()}
        self._existing = {
            f"{key}_mask": np.reshape(exists(spec), specs[f"{key}_mask"].shape[1:])
            for key, spec in specs.items()
            if spec.agent_sizes and key == f"{group_of(key)}.action"
        }
        """For the mask of each padded action, what each agent has."""
        self._frame_bytes = sum(spec.bytes // spec.shape[0] for spec in specs.values())
        self.first = records.first
        """The first row of each key, as the file has it."""
        self.starts = alignment.starts
        """Whether a frame is an episode's first."""
        self.is_next_unknown = alignment.is_next_unknown()
        """Whether a frame holds a stand-in for a next observation, so must not be learnt from."""
        self.is_by_turns = alignment.is_by_turns
        """Whether the files lack what an agent sees while it waits for its turn."""

    def __len__(self) -> int:
        return len(self._alignment)

    def chunks(self) -> Iterator[Array]:
        """The numbers of all frames, a few megabytes' worth at a time."""
        return chunked(len(self), self._frame_bytes)

    def digest(self) -> int:
        """A checksum of all frames, which other files or another layout of them do not change."""
        total = zlib.crc32(self.starts.tobytes())
        for frames in self.chunks():
            for array in self.read(frames).values():
                total = zlib.crc32(array.tobytes(), total)
        return total

    def had_digest(self, stored: int) -> bool:
        """Whether a run that stored this digest began with this data.

        The first release passed over `agent_id`, so its digest may be of other seats.
        """
        with suppress(Fault):
            return stored == self.digest() or stored == self._by_index().digest()
        return False

    def runs(self) -> Array:
        """The first frame of each stretch in which every step begins where the last one ended."""
        goes_on = self._alignment.linked.copy()
        for frames in self.chunks():
            found = self.read(np.r_[frames, (frames[-1] + 1) % len(self)])
            for key in filter(is_carried, found):
                if not key.startswith("next."):
                    goes_on[frames] &= same(found[following(key)][:-1], found[key][1:])
        return np.flatnonzero(np.r_[True, ~goes_on[:-1]])

    def jumps(self, runs: Array) -> Array:
        """Returns the frames that end one of the `runs`, though their next step follows."""
        ends: Array = runs[1:] - 1
        return ends[self._alignment.linked[ends]]

    def fault(self, frame: int, message: str, help: str) -> Fault:
        """Returns a Fault that names the place of a frame's first row."""
        rows, marks = self._alignment.rows, self._alignment.marks
        own = [marks[group][row] for group in rows for row in rows[group][frame] if row >= 0]
        return self._blame(own[0], message, help)

    def read(self, frames: Array) -> dict[str, Array]:
        """Every key of the Plan's `env` stage and its `next` twin, as `[frame, ...]`.

        An absent agent's row is blank, but for the step at which it joins and the one after it
        has left: there it has what it sees first, or saw last.
        """
        found: dict[str, Array] = {}
        linked, last = self._alignment.linked, len(self) - 1
        playing, cut = {}, {}
        for group, table in self._shown.items():
            rows = table[frames]
            is_there = rows >= 0
            joining = np.where(
                linked[frames, None] & ~is_there, table[(frames + 1).clip(max=last)], -1
            )
            leaving = np.where(linked[frames - 1, None] & ~is_there, table[frames - 1], -1)
            own, joined, left = (self._records(group, each) for each in (rows, joining, leaving))
            for key in self._records.carried[group]:
                after = following(key)
                if group_of(key) is None:
                    self._share(found, (key, after), own, is_there)
                    continue
                found[key] = self._spread(key, (rows, own[key]), (leaving, left[after]))
                found[after] = self._spread(key, (rows, own[after]), (joining, joined[key]))
            action, reward = f"{group}.action", following(f"{group}.reward")
            paid = self._alignment.paid[group][frames]
            late = self._records(group, paid)
            found[action] = self._spread(action, (rows, own[action]))
            found[reward] = self._spread(reward, (rows, own[reward]), (paid, late[reward]))

            terminated, truncated = self._ends(group, frames)
            terminated, truncated = ~is_there | terminated, is_there & truncated
            found[f"{group}.mask"] = is_there
            found |= flags(following(f"{group}."), terminated, truncated)
            playing[group] = ~(terminated | truncated) | (joining >= 0)
            cut[group] = truncated & ~terminated
        over = np.asarray(~np.hstack(list(playing.values())).any(1))
        is_cut = over & np.hstack(list(cut.values())).any(1)
        for group in playing:
            found[following(f"{group}.mask")] = playing[group] | (cut[group] & over[:, None])
        return found | flags(following(""), over & ~is_cut, is_cut)

    @cached_property
    def _shown(self) -> dict[str, Array]:
        """For each group, as `[frame, agent]`: the record that a living agent is read from."""
        return self._alignment.rows

    def _ends(self, group: str, frames: Array) -> tuple[Array, Array]:
        """Returns whether each living agent is terminated, and whether it is truncated."""
        marks = self._alignment.marks[group][self._shown[group][frames]]
        return marks["terminated"], marks["truncated"]

    def _spread(self, key: str, *parts: tuple[Array, Array]) -> Array:
        blank = self._blanks[key]
        result = np.broadcast_to(blank, (*parts[0][0].shape, *blank.shape)).copy()
        for rows, values in parts:
            result[rows >= 0] = values
        if key in self._existing:
            result[:, ~self._existing[key]] = False
        return result

    @staticmethod
    def _share(found: dict[str, Array], keys: tuple[str, str], own: Array, is_there: Array) -> None:
        """Every row of a frame has the same state, so any will do."""
        for key in keys:
            empty = np.zeros((len(is_there), *own[key].shape[1:]), own[key].dtype)
            found.setdefault(key, empty)[is_there.nonzero()[0]] = own[key]
