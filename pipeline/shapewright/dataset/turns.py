"""Reads turn-based data that holds only the moving agent's rows. The other agents wait."""

from functools import cached_property

import numpy as np

from shapewright.dataset.frames import Dataset
from shapewright.envs.values import Array
from shapewright.shapes.keys import following, group_of


class TurnDataset(Dataset):
    """A dataset in which a row spans from an agent's move to that agent's next move.

    A frame is one move, with the row's whole reward. A waiting agent observes the `new_obs` of its
    last move, or its first `obs` if it has not moved yet. As in a live env, an agent is terminated
    at its own move, but truncated only at the episode's last frame.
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
        """For each group, the frame of each record."""
        present = {group: self._alignment.present(group) for group in self._alignment.rows}
        return {group: frames[rows.argsort()] for group, (frames, rows) in present.items()}

    @cached_property
    def _source_rows(self) -> dict[str, Array]:
        """Each agent's latest row, or its first row before it moves, or -1 after it terminates."""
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
