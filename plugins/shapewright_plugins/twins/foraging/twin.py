"""The twin of Level-Based Foraging, with vector observations."""

from typing import Any

import numpy as np

from shapewright_plugins.twins.base import Array, GymnasiumTwin
from shapewright_plugins.twins.foraging import rules


class ForagingTwin(GymnasiumTwin):
    """A batch of Foraging envs, which keeps lists of the food and the players, and no grid."""

    def allocate(self, env: Any) -> None:
        players, foods = len(env.players), env.max_num_food
        self._env, self._food_count = env, foods
        self._world = np.full((self.envs, foods + players, 3), -1, np.int64)
        limits = env._max_episode_steps, self.time_limit or -1
        self._settings = np.array(
            [(*env.field.shape, env.sight, *limits, env.penalty)], rules.SETTINGS
        )
        highest = np.zeros(foods) if env.max_food_level is None else env.max_food_level
        self._spawning = (
            env.field.shape,
            np.stack([env.min_player_level, env.max_player_level], 1).astype(np.int64),
            np.stack([env.min_food_level, highest], 1).astype(np.int64),
            bool(env.force_coop),
            int(getattr(env, "excludes_top_level", False)),
        )
        self._episodes = np.zeros((self.envs, 2), np.int64)
        self._flags = np.zeros((2, self.envs, players), bool)
        self.terminated, self.truncated = self._flags
        self._views = np.zeros((self.envs, players, foods + players, 3), np.float32)
        self.observations = self._views.reshape(self.envs, players, -1)
        self.actions = np.zeros((self.envs, players), np.int64)

    def restart(self, envs: Array) -> None:
        count = self._food_count
        for env in envs.tolist():
            foods, players = self._world[env, :count], self._world[env, count:]
            total = rules.spawn(self.generators[env], foods, players, *self._spawning)
            self._episodes[env] = 0, total if self._env._normalize_reward else 0
        rules.observe(self._world, count, self._env.sight, self._views)

    def advance(self) -> None:
        inputs = self._world, self._food_count, self._episodes, self.actions, self._settings
        rules.advance(*inputs, self.rewards, self._flags, self._views)
