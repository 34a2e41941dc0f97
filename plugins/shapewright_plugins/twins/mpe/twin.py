"""The twins of MPE's `simple_spread`, `simple_tag` and `simple_speaker_listener`."""

from abc import abstractmethod
from math import inf
from types import SimpleNamespace
from typing import Any

import numpy as np

from shapewright_plugins.twins.base import Array, Twin
from shapewright_plugins.twins.mpe import rules

_ONE_HOTS = np.eye(5, dtype=np.float32)
_PUSH = 5.0
_Layout = tuple[list[Any], list[int]]


class _World(Twin):
    """The base of the MPE twins. A subclass defines agents, landmarks, observations and rewards."""

    landmark_range = 1.0
    first_prey: int
    """The index of the first prey, whose velocities others observe. The agent count if no prey."""

    def allocate(self, args: SimpleNamespace) -> None:
        bodies, widths = self.scenario(args)
        envs, agents = self.rewards.shape
        self._max_cycles = args.max_cycles
        self._stops_when_solved = getattr(args, "terminate_on_success", False)
        self.bodies = np.array(bodies, rules.BODY)
        self.positions, self.velocities = np.zeros((2, envs, len(bodies), 2))
        self._ranges = np.where(np.arange(len(bodies)) < agents, 1, self.landmark_range)[:, None]
        self._steps, self.solved = np.zeros((envs, 1), np.int64), np.zeros(envs, bool)
        self.controls = np.zeros((envs, agents, len(_ONE_HOTS)), np.float32)
        indices = np.zeros((envs, agents), np.int64)
        self.actions = self.controls if args.continuous_actions else indices
        self.observations = np.zeros((envs, agents, max(widths)), np.float32)
        self._in_state = np.flatnonzero(np.arange(max(widths)) < np.array(widths)[:, None])
        self.state = np.zeros((envs, len(self._in_state)), np.float32)

    @abstractmethod
    def scenario(self, args: SimpleNamespace) -> _Layout:
        """Returns the physical properties of all agents and landmarks, and agents' obs widths."""

    def observe(self) -> None:
        rules.observe(self.positions, self.velocities, self.first_prey, self.observations)

    def score(self) -> None:
        """Writes this step's `rewards`, and `solved`: True for the envs whose task is achieved."""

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
        self.observations.reshape(self.envs, -1).take(self._in_state, 1, self.state)


class SpreadTwin(_World):
    """`simple_spread`: N agents cover N landmarks. With `curriculum`, collisions are free."""

    def scenario(self, args: SimpleNamespace) -> _Layout:
        count = self.first_prey = args.N
        self._weights = float(args.local_ratio), float(not args.curriculum)
        return [(0.15, _PUSH, inf, True)] * count + [(0, 0, 0, False)] * count, [6 * count] * count

    def score(self) -> None:
        rules.score_spread(self.bodies, self.positions, *self._weights, self.rewards, self.solved)


class TagTwin(_World):
    """`simple_tag`: adversaries chase prey. With `curriculum`, prey always move at half speed."""

    landmark_range = 0.9

    def scenario(self, args: SimpleNamespace) -> _Layout:
        self.first_prey, pace = args.num_adversaries, 0.5 if args.curriculum else 1
        bodies = [(0.075, 3.0, 1.0, True)] * args.num_adversaries
        bodies += [(0.05, 4.0 * pace, 1.3 * pace, True)] * args.num_good
        bodies += [(0.2, 0, 0, True)] * args.num_obstacles
        width = 2 * (1 + len(bodies) + args.num_good)
        return bodies, [width] * args.num_adversaries + [width - 2] * args.num_good

    def score(self) -> None:
        rules.score_tag(self.bodies, self.positions, self.first_prey, self.rewards, self.solved)


class SpeakerListenerTwin(_World):
    """`simple_speaker_listener`: the speaker sees the goal, and tells the listener, which moves."""

    _COLOURS = np.where(np.eye(3), 0.65, 0.15)

    def scenario(self, args: SimpleNamespace) -> _Layout:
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
