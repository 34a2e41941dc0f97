"""Turn-based data that holds only the mover's rows, read as frames in which the others wait."""

from functools import cached_property

import numpy as np

from shapewright.dataset.frames import Dataset
from shapewright.envs.values import Array
from shapewright.shapes.keys import following, group_of


class TurnDataset(Dataset):
    """A dataset in which a row spans an agent's turn, from its move to its next one.

    A frame is one move, and holds that row's whole reward. Then the agent waits, and holds the
    row's `new_obs`. Before its first move it holds its first `obs`. It is terminated at its move,
    but truncated only at the episode's last frame, as a live env would have it.
    """

    def read(self, frames: Array) -> dict[str, Array]:
        found = super().read(frames)
        linked, after = self._alignment.linked[frames], (frames + 1) % len(self)
        for group, table in self._alignment.rows.items():
            alive, moves = found[f"{group}.mask"], table[frames] >= 0
            has_moved = self._moved_at[group][self._shown[group][frames]] < frames[:, None]
            early, late = alive & ~moves & ~has_moved, alive & has_moved
            for key in filter(group_of, self._records.carried[group]):
                found[following(key)][early] = found[key][early]
                found[key][late] = found[following(key)][late]
            found[f"{group}.action"][~moves] = self._blanks[f"{group}.action"]
            found[following(f"{group}.reward")][~moves] = 0
            found[f"{group}.acting"] = moves
            # Where the data stops early, all that play on hold what they see at their next turn.
            plays_on = ~found[following(f"{group}.done")][..., 0]
            found[following(f"{group}.acting")] = plays_on & (
                (table[after] >= 0) | ~linked[:, None]
            )
        for key in self._records.state:
            found[key] = self._of_mover(key, frames)
            found[following(key)] = self._of_mover(following(key), frames)
            found[following(key)][linked] = self._of_mover(key, after[linked])
        return found

    @cached_property
    def _moved_at(self) -> dict[str, Array]:
        """For each group, the frame of each record."""
        tables = self._alignment.rows.items()
        return {g: (rows >= 0).nonzero()[0][rows[rows >= 0].argsort()] for g, rows in tables}

    @cached_property
    def _shown(self) -> dict[str, Array]:
        """For each agent, its latest row unless that terminated it, or else its first."""
        count, episode = len(self), self.starts.cumsum()
        frames, shown = np.arange(count)[:, None], {}
        for group, rows in self._alignment.rows.items():
            latest = np.maximum.accumulate(np.where(rows >= 0, frames, -1))
            coming = np.minimum.accumulate(np.where(rows >= 0, frames, count - 1)[::-1])[::-1]
            has_moved = (latest >= 0) & (episode[latest] == episode[frames])
            source = np.where(has_moved, latest, coming)
            held = np.take_along_axis(rows, source, 0)
            is_dead = (source < frames) & self._alignment.marks[group]["terminated"][held]
            shown[group] = np.where(is_dead | (episode[source] != episode[frames]), -1, held)
        return shown

    def _ends(self, group: str, frames: Array) -> tuple[Array, Array]:
        terminated, truncated = super()._ends(group, frames)
        moves = self._alignment.rows[group][frames] >= 0
        terminated = terminated & moves
        return terminated, truncated & (terminated | ~self._alignment.linked[frames, None])

    def _of_mover(self, key: str, frames: Array) -> Array:
        blank = self._blanks[key.removeprefix(following(""))]
        values = np.empty((len(frames), *blank.shape), blank.dtype)
        for group, table in self._alignment.rows.items():
            values[(table[frames] >= 0).any(1)] = self._records(group, table[frames])[key]
        return values
