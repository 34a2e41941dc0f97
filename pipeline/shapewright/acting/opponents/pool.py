"""The snapshots that self-play draws its opponents from."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shapewright.acting.opponents.frozen import FrozenPolicy
from shapewright.acting.opponents.lineup import Seated
from shapewright.acting.opponents.sides import Sides
from shapewright.backend import randomness
from shapewright.backend.devices import require_room_for_pool
from shapewright.envs.values import Array
from shapewright.learning.learners import Learners
from shapewright.learning.trained import Trained


@dataclass
class _Snapshot:
    state: Mapping[str, Any]
    policies: dict[str, FrozenPolicy] = field(default_factory=dict)
    """By group, once it has played."""


class SnapshotPool:
    """The newest snapshots of the learners. `saved` is an earlier `state_dict` to go on from.

    All episodes that begin in one iteration meet the same snapshot, so that a step runs one
    opponent's network, whatever the pool's size.
    """

    def __init__(
        self, learners: Learners, sides: Sides, saved: Sequence[Mapping[str, Any]] = ()
    ) -> None:
        self._learners, self._sides, self._plan = learners, sides, learners.policy.plan
        assert self._plan.self_play is not None
        self._options = self._plan.self_play
        seed = randomness.derived(self._plan.seed, learners.progress.frames, 1)
        self._rng = np.random.default_rng(randomness.of_this_process(seed))
        states = saved or [learners.snapshot(self._options.groups)]
        require_room_for_pool(states[0], self._plan.most_snapshots, learners.device)
        self._snapshots = deque(map(_Snapshot, states), maxlen=self._options.pool)
        self._choose()

    def update(self) -> None:
        """After an iteration: takes a snapshot if one is due, and chooses the next opponent."""
        frames, every = self._learners.progress.frames, self._options.every
        if frames // every > self._snapshots[-1].state["frames"] // every:
            self._snapshots.append(_Snapshot(self._learners.snapshot(self._options.groups)))
        self._choose()

    def draw(self, episodes: Array) -> list[Seated]:
        """Gives the learner one side of each episode at random, or all with the chance `latest`."""
        others = self._sides.all_but(self._rng.integers(len(self._sides), size=len(episodes)))
        is_played = self._rng.random((len(episodes), 1)) >= self._options.latest
        return [(self._opponent[group], seats & is_played) for group, seats in others.items()]

    def state_dict(self) -> list[Mapping[str, Any]]:
        """Returns the snapshots, oldest first, less any of weights that have been rolled back."""
        frames = self._learners.progress.frames
        return [each.state for each in self._snapshots if each.state["frames"] <= frames]

    def _choose(self) -> None:
        snapshot = self._snapshots[self._rng.integers(len(self._snapshots))]
        if not snapshot.policies:
            trained = Trained(self._plan, snapshot.state)
            for group in self._options.groups:
                snapshot.policies[group] = FrozenPolicy(group, trained, group, sample=True)
        self._opponent = snapshot.policies
