"""The twin of the robotic warehouse, with flat observations and individual rewards."""

from typing import Any

import networkx
import numpy as np

from shapewright_plugins.twins.base import Array, GymnasiumTwin
from shapewright_plugins.twins.warehouse import rules


class WarehouseTwin(GymnasiumTwin):
    """A batch of warehouses. The rare events, which are ties and deliveries, run in Python."""

    def allocate(self, env: Any) -> None:
        self._env, self._is_highway = env, env.highways.astype(bool)
        self._goals, (height, width) = np.array(env.goals), env.grid_size
        self._spans = (width - 1, height - 1) if env.normalised_coordinates else (1, 1)
        self._robots = np.zeros((self.envs, env.n_agents), rules.ROBOT)
        self._shelves = np.zeros((self.envs, height, width), np.int64)
        self._is_requested = np.zeros((self.envs, 1 + np.sum(~self._is_highway)), bool)
        self._steps, self._idle_steps = np.zeros((2, self.envs), np.int64)
        self._has_tie, self._has_delivery = np.zeros((2, self.envs), bool)
        self.actions = np.zeros((self.envs, env.n_agents), np.int64)
        self.observations = np.zeros((*self.actions.shape, *env.observation_space[0].shape), "f4")

    def restart(self, envs: Array) -> None:
        count, numbers = self._env.n_agents, np.arange(1, self._is_requested.shape[1])
        self._is_requested[envs] = self._shelves[envs] = self._robots[envs] = 0
        self._steps[envs] = self._idle_steps[envs] = 0
        for env in envs.tolist():
            rng, robots = self.generators[env], self._robots[env]
            cells = rng.choice(self._is_highway.size, count, replace=False)
            robots["y"], robots["x"] = np.unravel_index(cells, self._is_highway.shape)
            robots["direction"] = rng.choice(4, count)
            self._shelves[env, ~self._is_highway] = numbers
            requests = rng.choice(numbers, self._env.request_queue_size, replace=False)
            self._is_requested[env, requests] = True
        self._observe()

    def advance(self) -> None:
        rules.plan_moves(self._robots, self._shelves, self.actions, self._has_tie)
        for env in self._has_tie.nonzero()[0].tolist():
            _break_ties(self._robots[env])
        rules.act(self._robots, self._shelves, self.actions, self._is_highway)
        self.rewards[:] = 0
        self._steps += 1
        self._idle_steps += 1
        rules.find_deliveries(self._shelves, self._is_requested, self._goals, self._has_delivery)
        for env in self._has_delivery.nonzero()[0].tolist():
            self._deliver(env)
        self._observe()
        is_idle = self._idle_steps >= (self._env.max_inactivity_steps or np.inf)
        is_over = is_idle | (self._steps >= (self._env.max_steps or np.inf))
        self.truncated[:] = (self._steps == self.time_limit)[:, None]
        self.terminated[:] = is_over[:, None] & ~self.truncated

    def _deliver(self, env: int) -> None:
        """Pays for each requested shelf on a goal, and requests another shelf in its place."""
        is_requested, robots = self._is_requested[env], self._robots[env]
        for x, y in self._goals:
            if is_requested[shelf := self._shelves[env, y, x]]:
                others = 1 + np.flatnonzero(~is_requested[1:])
                is_requested[[shelf, self.generators[env].choice(others)]] = False, True
                self.rewards[env, robots["shelf"] == shelf] += 1
        self._idle_steps[env] = 0

    def _observe(self) -> None:
        world = self._robots, self._shelves, self._is_requested, self._is_highway
        rules.observe(*world, self._env.sensor_range, self._spans, self.observations)


def _break_ties(robots: Array) -> None:
    """Chooses among equally long queues with NetworkX, whose order of nodes decides in RWARE."""
    cells, targets = robots[["x", "y"]].tolist(), robots[["to_x", "to_y"]].tolist()
    wishes = networkx.DiGraph()
    wishes.add_edges_from(zip(cells, targets, strict=True))
    for part in networkx.weakly_connected_components(wishes):
        members = [index for index, cell in enumerate(cells) if cell in part]
        if 1 < len(members) < len(part):  # several robots, and a free cell
            queue = networkx.dag_longest_path(wishes.subgraph(part).copy())
            robots["moves"][members] = [cells[index] in queue for index in members]
