"""The pool of snapshots from which self-play samples its opponents."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shapewright.acting.opponents.frozen import FrozenPolicy
from shapewright.acting.opponents.players import Assigned
from shapewright.acting.opponents.sides import Sides
from shapewright.backend import randomness
from shapewright.backend.devices import require_room_for_pool
from shapewright.envs.values import Array
from shapewright.learning.learners import Learners, Trained


@dataclass
class _Snapshot:
    state: Mapping[str, Any]
    policies: dict[str, FrozenPolicy] = field(default_factory=dict)
    """The frozen policy of each group. Empty until the snapshot first plays."""


class SnapshotPool:
    """Self-play's opponents: recent copies of the learners. `saved` is a `state_dict` to resume.

    All episodes that start in one iteration meet the same snapshot. So a step runs only one
    opponent network, whatever the size of the pool.
    """

    def __init__(
        self, learners: Learners, sides: Sides, saved: Sequence[Mapping[str, Any]] = ()
    ) -> None:
        self._learners, self._sides, plan = learners, sides, learners.plan
        assert plan.self_play is not None
        self._options = plan.self_play
        seed = randomness.derive_seed(plan.seed, learners.progress.frames, 1)
        self._rng = np.random.default_rng(randomness.rank_seed(seed))
        states = saved or [learners.snapshot(self._options.groups)]
        require_room_for_pool(states[0], plan.most_snapshots, learners.device)
        self._snapshots = deque(map(_Snapshot, states), maxlen=self._options.pool)
        self._choose_opponent()

    def update(self) -> None:
        """Takes a snapshot if it is time for one, and chooses the next iteration's opponent."""
        frames, every = self._learners.progress.frames, self._options.every
        if frames // every > self._snapshots[-1].state["frames"] // every:
            self._snapshots.append(_Snapshot(self._learners.snapshot(self._options.groups)))
        self._choose_opponent()

    def assign(self, episodes: Array) -> list[Assigned]:
        """Gives the learner a random side in each new episode, and a snapshot the other sides.

        With the probability `self_play.latest`, the learner plays every side.
        """
        learner_sides = self._rng.integers(len(self._sides), size=len(episodes))
        has_opponent = self._rng.random((len(episodes), 1)) >= self._options.latest
        others = self._sides.agents_not_on(learner_sides).items()
        return [(self._opponent[group], agents & has_opponent) for group, agents in others]

    def state_dict(self) -> list[Mapping[str, Any]]:
        """Returns the snapshots to checkpoint, oldest first, up to the learners' frame count."""
        states = [snapshot.state for snapshot in self._snapshots]
        return [state for state in states if state["frames"] <= self._learners.progress.frames]

    def _choose_opponent(self) -> None:
        snapshot = self._snapshots[self._rng.integers(len(self._snapshots))]
        if not snapshot.policies:
            run = Trained(self._learners.plan, snapshot.state)
            for group in self._options.groups:
                snapshot.policies[group] = FrozenPolicy(group, run.policy(group), sample=True)
        self._opponent = snapshot.policies
