"""The twins of MPE's `simple_spread`, `simple_tag` and `simple_speaker_listener`."""

from abc import abstractmethod
from math import inf
from typing import Any

import numpy as np

from shapewright_plugins.twins.base import Array, Twin
from shapewright_plugins.twins.mpe import rules

_ONE_HOTS = np.eye(5, dtype=np.float32)
_PUSH = 5.0
_UNUSED = {"render_mode", "dynamic_rescaling", "benchmark_data", "knn_mode"}
_PARTIAL = {"num_agent_neighbors", "num_landmark_neighbors", "radius"}
_Layout = tuple[list[Any], list[int]]


class _World(Twin):
    """Bodies on a plane. A subclass defines the bodies, the observations and the rewards."""

    landmark_range = 1.0
    first_prey: int
    """The agents from this index on have velocities that the other agents observe."""

    def allocate(
        self,
        *,
        max_cycles: int,
        continuous_actions: bool,
        terminate_on_success: bool = False,
        **arguments: Any,
    ) -> None:
        if any(arguments.get(name) is not None for name in _PARTIAL):
            raise ValueError("partial observability is not supported")
        kept = {name: value for name, value in arguments.items() if name not in _UNUSED | _PARTIAL}
        bodies, widths = self.scenario(**kept)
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
    def scenario(self, *args: Any, **arguments: Any) -> _Layout:
        """Returns each body's fields, and the width of each agent's observation."""

    def observe(self) -> None:
        rules.observe(self.positions, self.velocities, self.first_prey, self.observations)

    def score(self) -> None:
        """Writes `rewards` and `solved`, unless `observe` already has."""

    def restart(self, envs: Array) -> None:
        for env in envs.tolist():
            self.generators[env].random(out=self.positions[env])
        self.positions[envs] = -self._ranges + 2 * self._ranges * self.positions[envs]
        self.velocities[envs] = self.controls[envs] = self._steps[envs] = 0
        self._write_obs_and_state()

    def advance(self) -> None:
        if self.actions is not self.controls:
            _ONE_HOTS.take(self.actions, 0, self.controls)
        rules.move(self.bodies, self.positions, self.velocities, self.controls)
        self._write_obs_and_state()
        self.score()
        self._steps += 1
        np.greater_equal(self._steps, self._max_cycles, self.truncated)
        if self._stops_when_solved:
            self.terminated[:] = self.solved[:, None]
            self.truncated &= ~self.terminated

    def _write_obs_and_state(self) -> None:
        self.observe()
        self.state = self.observations.reshape(self.envs, -1).take(self._in_state, 1)


class SpreadTwin(_World):
    """N agents cover N landmarks. A curriculum stays at stage 0, where collisions cost nothing."""

    def scenario(self, N: int, local_ratio: float, curriculum: bool) -> _Layout:  # noqa: N803
        self.first_prey = N
        self._weights = float(local_ratio), float(not curriculum)
        return [(0.15, _PUSH, inf, True)] * N + [(0, 0, 0, False)] * N, [6 * N] * N

    def score(self) -> None:
        rules.score_spread(self.bodies, self.positions, *self._weights, self.rewards, self.solved)


class TagTwin(_World):
    """Adversaries chase prey. A curriculum stays at stage 0, where prey move at half speed."""

    landmark_range = 0.9

    def scenario(
        self, num_good: int, num_adversaries: int, num_obstacles: int, curriculum: bool
    ) -> _Layout:
        self.first_prey, pace = num_adversaries, 0.5 if curriculum else 1
        bodies = [(0.075, 3.0, 1.0, True)] * num_adversaries
        bodies += [(0.05, 4.0 * pace, 1.3 * pace, True)] * num_good
        bodies += [(0.2, 0, 0, True)] * num_obstacles
        width = 2 * (1 + len(bodies) + num_good)
        return bodies, [width] * num_adversaries + [width - 2] * num_good

    def score(self) -> None:
        rules.score_tag(self.bodies, self.positions, self.first_prey, self.rewards, self.solved)


class SpeakerListenerTwin(_World):
    """The speaker sees the goal's colour. The listener hears the speaker's first three controls."""

    _COLOURS = np.where(np.eye(3), 0.65, 0.15)

    def scenario(self) -> _Layout:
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
