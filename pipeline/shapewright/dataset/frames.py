"""A loaded dataset, read as the steps that a live env would have produced."""

import zlib
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from shapewright.dataset.alignment import Alignment, align
from shapewright.dataset.records import UNKNOWN, Records, RowError, chunked, equal_rows
from shapewright.diagnostics import Fault
from shapewright.envs.agent_status import flags
from shapewright.envs.values import Array, Column
from shapewright.shapes import Specs
from shapewright.shapes.keys import following, group_of, is_carried
from shapewright.shapes.padding import exists

_ByKey = dict[str, Array]
_Locate = Callable[[RowError], Fault]


class Dataset:
    """A loaded offline dataset: a sequence of frames, which `read` returns by index."""

    def __init__(
        self, specs: Specs, alignment: Alignment, records: Records, first: _ByKey, locate: _Locate
    ) -> None:
        self._specs, self._locate = specs, locate
        self._alignment, self._records = alignment, records
        self._blanks = {key: Column(key, spec.over()).blank for key, spec in specs.items()}
        self._padding_masks = {
            f"{key}_mask": np.reshape(exists(spec), specs[f"{key}_mask"].shape[1:])
            for key, spec in specs.items()
            if spec.agent_sizes and key == f"{group_of(key)}.action"
        }
        self.first = first
        """By key, the value in the dataset's first row, unconverted, for the shape trace."""
        self.starts = alignment.starts
        """Flags the first frame of each episode."""
        self.is_next_unknown = alignment.is_next_unknown()
        """`[frame]` bools: True where the data has no next observation, so learning skips it."""
        self.is_by_turns = alignment.is_by_turns
        """True if the data is turn-based, and has rows only for the agent that moves."""

    def __len__(self) -> int:
        return len(self._alignment)

    def chunks(self) -> Iterator[Array]:
        return chunked(len(self), sum(spec.bytes // spec.shape[0] for spec in self._specs.values()))

    def digest(self) -> int:
        """Returns a checksum of all frames. It does not depend on the files' names or format."""
        checksum = zlib.crc32(self.starts.tobytes())
        for frames in self.chunks():
            for array in self.read(frames).values():
                checksum = zlib.crc32(array.tobytes(), checksum)
        return checksum

    def had_digest(self, stored: int) -> bool:
        """Returns whether the digest that a checkpoint has stored belongs to this data."""
        if stored == self.digest():
            return True
        # The first release ignored `agent_id`, so its digest may be of another order of agents.
        meta = np.concatenate(list(self._alignment.meta.values()))
        meta["agent_id"] = UNKNOWN
        sizes = {group: table.shape[1] for group, table in self._alignment.rows.items()}
        try:
            by_index = align(meta, sizes, [], is_whole=True)
        except (Fault, RowError):
            return False
        return stored == type(self)(self._specs, by_index, self._records, {}, self._locate).digest()

    def runs(self) -> Array:
        """Splits the frames where an episode ends or observations jump. Returns start indices."""
        continues = self._alignment.linked.copy()
        for frames in self.chunks():
            batch = self.read(np.r_[frames, (frames[-1] + 1) % len(self)])
            for key in filter(is_carried, batch):
                if not key.startswith("next."):
                    continues[frames] &= equal_rows(batch[following(key)][:-1], batch[key][1:])
        return np.flatnonzero(np.r_[True, ~continues[:-1]])

    def discontinuities(self, runs: Array) -> Array:
        """Returns the mid-episode frames whose next observation is not the following frame's.

        `runs` holds the first frame of each unbroken sequence of frames.
        """
        ends: Array = runs[1:] - 1
        return ends[self._alignment.linked[ends]]

    def fault(self, frame: int, message: str, help: str) -> Fault:
        """Returns a Fault that names the file and the line of a frame's first row."""
        rows, meta = self._alignment.rows, self._alignment.meta
        first = next(meta[group][row] for group in rows for row in rows[group][frame] if row >= 0)
        return self._locate(RowError(first, message, help))

    def read(self, frames: Array) -> dict[str, Array]:
        """Returns the frames with these indices as `[frame, ...]` arrays, before any transform.

        The keys are a live env's, with their `next.` keys. An absent agent has filler values,
        except for its `next.` observation just before it joins, and its last just after it leaves.
        """
        batch: dict[str, Array] = {}
        linked, after = self._alignment.linked, (frames + 1) % len(self)
        playing, cut_off = {}, {}
        for group, table in self._source_rows.items():
            rows, reward_rows = table[frames], self._alignment.reward_rows[group][frames]
            alive = rows >= 0
            joining = np.where(linked[frames, None] & ~alive, table[after], -1)
            leaving = np.where(linked[frames - 1, None] & ~alive, table[frames - 1], -1)
            current, joined, left, rewarded = (
                self._records.take(group, index) for index in (rows, joining, leaving, reward_rows)
            )
            for key in self._records.obs_keys[group]:
                new = following(key)
                if group_of(key):
                    batch[key] = self._scatter(key, (rows, current[key]), (leaving, left[new]))
                    batch[new] = self._scatter(key, (rows, current[new]), (joining, joined[key]))
                    continue
                for name in (key, new):  # every row of a frame has the same state
                    zeros = np.zeros((len(frames), *current[name].shape[1:]), current[name].dtype)
                    batch.setdefault(name, zeros)[alive.nonzero()[0]] = current[name]
            action, reward = f"{group}.action", following(f"{group}.reward")
            batch[action] = self._scatter(action, (rows, current[action]))
            rewards = (rows, current[reward]), (reward_rows, rewarded[reward])
            batch[reward] = self._scatter(reward, *rewards)

            terminated, truncated = self._done_flags(group, frames)
            terminated, truncated = ~alive | terminated, alive & truncated
            batch[f"{group}.mask"] = alive
            batch |= flags(following(f"{group}."), terminated, truncated)
            playing[group] = ~(terminated | truncated) | (joining >= 0)
            cut_off[group] = truncated & ~terminated
        done = np.asarray(~np.hstack(list(playing.values())).any(1))
        is_cut_off = done & np.hstack(list(cut_off.values())).any(1)
        for group in playing:
            batch[following(f"{group}.mask")] = playing[group] | (cut_off[group] & done[:, None])
        return batch | flags(following(""), done & ~is_cut_off, is_cut_off)

    @cached_property
    def _source_rows(self) -> dict[str, Array]:
        """For each group, the row that holds each `[frame, agent]`'s values, or -1 for none."""
        return self._alignment.rows

    def _done_flags(self, group: str, frames: Array) -> tuple[Array, Array]:
        meta = self._alignment.meta[group][self._source_rows[group][frames]]
        return meta["terminated"], meta["truncated"]

    def _scatter(self, key: str, *parts: tuple[Array, Array]) -> Array:
        """Builds a `[frame, agent, ...]` array from `(row indices, values)`. -1 gets filler."""
        blank = self._blanks[key]
        result = np.broadcast_to(blank, (*parts[0][0].shape, *blank.shape)).copy()
        for rows, values in parts:
            result[rows >= 0] = values
        if key in self._padding_masks:
            result[:, ~self._padding_masks[key]] = False
        return result


class TurnDataset(Dataset):
    """An offline dataset of a turn-based env. A file row spans from an agent's move to its next.

    Each frame is one move, and gets all the reward of its row. A waiting agent observes the
    `new_obs` of its last move, or else its first `obs`. As in a live env, an agent is terminated at
    its own move, but truncated only at the episode's last frame.
    """

    def read(self, frames: Array) -> dict[str, Array]:
        batch = super().read(frames)
        linked, after = self._alignment.linked[frames], (frames + 1) % len(self)
        for group, table in self._alignment.rows.items():
            alive, moves = batch[f"{group}.mask"], table[frames] >= 0
            has_moved = self._moved_at[group][self._source_rows[group][frames]] < frames[:, None]
            before_move, after_move = alive & ~moves & ~has_moved, alive & has_moved
            for key in filter(group_of, self._records.obs_keys[group]):
                batch[following(key)][before_move] = batch[key][before_move]
                batch[key][after_move] = batch[following(key)][after_move]
            batch[f"{group}.action"][~moves] = self._blanks[f"{group}.action"]
            batch[following(f"{group}.reward")][~moves] = 0
            batch[f"{group}.acting"] = moves
            # Where the data stops early, each agent's next observation is from its own next turn.
            moves_next = (table[after] >= 0) | ~linked[:, None]
            done = batch[following(f"{group}.done")][..., 0]
            batch[following(f"{group}.acting")] = moves_next & ~done
        for key in self._records.state_keys:
            batch[key] = self._mover_values(key, frames)
            batch[following(key)] = self._mover_values(following(key), frames)
            batch[following(key)][linked] = self._mover_values(key, after[linked])
        return batch

    @cached_property
    def _moved_at(self) -> dict[str, Array]:
        """For each group, an array from a dataset row's index to the frame of that row's move."""
        present = {group: self._alignment.present(group) for group in self._alignment.rows}
        return {group: frames[rows.argsort()] for group, (frames, rows) in present.items()}

    @cached_property
    def _source_rows(self) -> dict[str, Array]:
        """By group, the dataset row of each `[frame, agent]`: the agent's latest move.

        Before the agent has moved, it is the first move. It is -1 for a dead or absent agent.
        """
        count, episode = len(self), self.starts.cumsum()
        frames, result = np.arange(count)[:, None], {}
        for group, table in self._alignment.rows.items():
            latest = np.maximum.accumulate(np.where(table >= 0, frames, -1))
            coming = np.minimum.accumulate(np.where(table >= 0, frames, count - 1)[::-1])[::-1]
            has_moved = (latest >= 0) & (episode[latest] == episode[frames])
            source = np.where(has_moved, latest, coming)
            rows = np.take_along_axis(table, source, 0)
            is_dead = (source < frames) & self._alignment.meta[group]["terminated"][rows]
            result[group] = np.where(is_dead | (episode[source] != episode[frames]), -1, rows)
        return result

    def _done_flags(self, group: str, frames: Array) -> tuple[Array, Array]:
        terminated, truncated = super()._done_flags(group, frames)
        terminated = terminated & (self._alignment.rows[group][frames] >= 0)
        return terminated, truncated & (terminated | ~self._alignment.linked[frames, None])

    def _mover_values(self, key: str, frames: Array) -> Array:
        blank = self._blanks[key.removeprefix(following(""))]
        values = np.empty((len(frames), *blank.shape), blank.dtype)
        for group, table in self._alignment.rows.items():
            values[(table[frames] >= 0).any(1)] = self._records.take(group, table[frames])[key]
        return values
