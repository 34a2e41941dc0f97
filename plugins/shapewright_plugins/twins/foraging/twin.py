"""The twin of Level-Based Foraging, with vector observations."""

from typing import Any

import numpy as np

from shapewright_plugins.twins.base import Array, GymnasiumTwin
from shapewright_plugins.twins.foraging import rules


class ForagingTwin(GymnasiumTwin):
    """A batch of Foraging envs, which keeps lists of the food and the players, and no grid."""

    def allocate(self, env: Any) -> None:
        players, foods = len(env.players), env.max_num_food
        self._env, self._size = env, env.field.shape
        self._foods = np.zeros((self.envs, foods, 3), np.int64)
        self._players = np.full((self.envs, players, 3), -1, np.int64)
        highest = np.zeros(foods) if env.max_food_level is None else env.max_food_level
        self._spawning = (
            self._size,
            np.stack([env.min_player_level, env.max_player_level], 1).astype(np.int64),
            np.stack([env.min_food_level, highest], 1).astype(np.int64),
            bool(env.force_coop),
            int(getattr(env, "excludes_top_level", False)),
        )
        self._totals, self._is_cleared = np.zeros(self.envs, np.int64), np.zeros(self.envs, bool)
        self._views = np.zeros((self.envs, players, foods + players, 3), np.float32)
        self.observations = self._views.reshape(self.envs, players, -1)
        self.actions = np.zeros((self.envs, players), np.int64)

    def restart(self, envs: Array) -> None:
        for env in envs.tolist():
            rng, foods, players = self.generators[env], self._foods[env], self._players[env]
            total = rules.spawn(rng, foods, players, *self._spawning)
            self._totals[env] = total if self._env._normalize_reward else 0
        self.steps[envs] = 0
        rules.observe(self._foods, self._players, self._env.sight, self._views)

    def advance(self) -> None:
        world, penalty = (self._foods, self._players), float(self._env.penalty)
        rules.advance(
            *world, self.actions, self._size, self._totals, penalty, self.rewards, self._is_cleared
        )
        rules.observe(*world, self._env.sight, self._views)
        self.steps += 1
        self.end(self._is_cleared | (self.steps >= self._env._max_episode_steps))
