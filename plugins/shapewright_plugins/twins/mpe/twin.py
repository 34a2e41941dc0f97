"""The twins of MPE's `simple_spread`, `simple_tag` and `simple_speaker_listener`."""

from abc import abstractmethod
from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np

from shapewright.envs.values import Array
from shapewright_plugins.twins.base import Twin
from shapewright_plugins.twins.mpe import rules

_ONE_HOTS = np.eye(5, dtype=np.float32)
_PUSH = 5.0
_UNSEEN = {"render_mode", "dynamic_rescaling", "benchmark_data", "knn_mode"}
_PARTIAL = {"num_agent_neighbors", "num_landmark_neighbors", "radius"}


class _World(Twin):
    """Bodies on a plane. A scenario names them, and says what its agents see and earn."""

    landmark_range = 1.0

    def allocate(
        self,
        *,
        max_cycles: int,
        continuous_actions: bool,
        terminate_on_success: bool = False,
        **arguments: Any,
    ) -> None:
        if any(arguments.get(name) is not None for name in _PARTIAL):
            raise ValueError("agents do not see everything")
        own = {name: value for name, value in arguments.items() if name not in _UNSEEN | _PARTIAL}
        bodies, widths = self.scenario(**own)
        envs, agents = self.rewards.shape
        self._max_cycles, self._stops_when_solved = max_cycles, terminate_on_success
        self.bodies = np.array(bodies, rules.BODY)
        self.positions, self.velocities = np.zeros((2, envs, len(bodies), 2))
        self._ranges = np.where(np.arange(len(bodies)) < agents, 1, self.landmark_range)[:, None]
        self._steps, self.solved = np.zeros((envs, 1), np.int64), np.zeros(envs, bool)
        self.controls = np.zeros((envs, agents, len(_ONE_HOTS)), np.float32)
        self.actions = self.controls if continuous_actions else np.zeros((envs, agents), np.int64)
        self.observations = np.zeros((envs, agents, max(widths)), np.float32)
        self._in_state = np.flatnonzero(np.arange(max(widths)) < np.array(widths)[:, None])

    @abstractmethod
    def scenario(self, *args: Any, **arguments: Any) -> tuple[Sequence[Any], Sequence[int]]:
        """Returns each body's fields, and the width of each agent's observation."""

    @abstractmethod
    def observe(self) -> None:
        """Writes `observations`."""

    def score(self) -> None:
        """Writes `rewards` and `solved`, unless `observe` has."""

    def restart(self, envs: Array) -> None:
        for env in envs.tolist():
            self.generators[env].random(out=self.positions[env])
        self.positions[envs] = -self._ranges + 2 * self._ranges * self.positions[envs]
        self.velocities[envs] = self.controls[envs] = self._steps[envs] = 0
        self._show()

    def advance(self) -> None:
        if self.actions is not self.controls:
            _ONE_HOTS.take(self.actions, 0, self.controls)
        rules.move(self.bodies, self.positions, self.velocities, self.controls)
        self._show()
        self.score()
        self._steps += 1
        np.greater_equal(self._steps, self._max_cycles, self.truncated)
        if self._stops_when_solved:
            self.terminated[:] = self.solved[:, None]
            self.truncated &= ~self.terminated

    def _show(self) -> None:
        self.observe()
        self.state = self.observations.reshape(self.envs, -1).take(self._in_state, 1)


class SpreadTwin(_World):
    """Agents cover as many landmarks. A curriculum stays at stage 0: collisions are free."""

    def scenario(
        self,
        N: int,  # noqa: N803 - the original's name
        local_ratio: float,
        curriculum: bool,
    ) -> tuple[Sequence[Any], Sequence[int]]:
        self._mix = float(local_ratio), float(not curriculum)
        return [(0.15, _PUSH, inf, True)] * N + [(0, 0, 0, False)] * N, [6 * N] * N

    def observe(self) -> None:
        rules.observe(self.positions, self.velocities, len(self.agents), self.observations)

    def score(self) -> None:
        rules.score_spread(self.bodies, self.positions, *self._mix, self.rewards, self.solved)


class TagTwin(_World):
    """Adversaries chase prey. A curriculum stays at its first stage: prey have half their speed."""

    landmark_range = 0.9

    def scenario(
        self, num_good: int, num_adversaries: int, num_obstacles: int, curriculum: bool
    ) -> tuple[Sequence[Any], Sequence[int]]:
        self._first_prey, pace = num_adversaries, 0.5 if curriculum else 1
        bodies = [(0.075, 3.0, 1.0, True)] * num_adversaries
        bodies += [(0.05, 4.0 * pace, 1.3 * pace, True)] * num_good
        bodies += [(0.2, 0, 0, True)] * num_obstacles
        width = 2 * (1 + len(bodies) + num_good)
        return bodies, [width] * num_adversaries + [width - 2] * num_good

    def observe(self) -> None:
        rules.observe(self.positions, self.velocities, self._first_prey, self.observations)

    def score(self) -> None:
        rules.score_tag(self.bodies, self.positions, self._first_prey, self.rewards, self.solved)


class SpeakerListenerTwin(_World):
    """A speaker sees the goal's colour, and the listener hears the first three of its controls."""

    _COLOURS = np.where(np.eye(3), 0.65, 0.15)

    def scenario(self) -> tuple[Sequence[Any], Sequence[int]]:
        self._goals = np.zeros(self.envs, np.int64)
        still = (0, 0, 0, False)
        return [still, (0, _PUSH, inf, False), still, still, still], [3, 11]

    def restart(self, envs: Array) -> None:
        self._goals[envs] = [self.generators[env].integers(3) for env in envs.tolist()]
        self.observations[:, 0, :3] = self._COLOURS[self._goals]
        super().restart(envs)

    def observe(self) -> None:
        rules.listen(self.positions, self.velocities, self._goals, self.observations, self.rewards)
        self.observations[:, 1, -3:] = self.controls[:, 0, :3]
