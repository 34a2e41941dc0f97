"""An array env that any algorithm learns in seconds: each agent is paid for repeating its cue."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

AGENTS, CUES, LENGTH = 3, 4, 8


class Cues:
    """A perfect team earns 1 for each agent and step."""

    def __init__(self, num_envs: int) -> None:
        self._cues, self._steps = np.zeros((num_envs, AGENTS), int), np.zeros(num_envs, int)

    def reset(self, reset_mask: Any, seeds: Sequence[int] | None) -> dict[str, Any]:
        if seeds is not None:
            self._rng = np.random.default_rng(seeds)
        self._cues[reset_mask] = self._rng.integers(CUES, size=self._cues[reset_mask].shape)
        self._steps[reset_mask] = 0
        return self._observations()

    def step(self, actions: Mapping[str, Any]) -> dict[str, Any]:
        if (action := actions["team"]).ndim == 2:
            rewards = action == self._cues
        else:
            rewards = np.maximum(0, 1 - abs(action[..., 0] - (0.4 * self._cues - 0.6)))
        self._cues = self._rng.integers(CUES, size=self._cues.shape)
        self._steps += 1
        return self._observations() | {"team.reward": rewards, "truncated": self._steps == LENGTH}

    def _observations(self) -> dict[str, Any]:
        return {"team.observation": np.eye(CUES, dtype=np.float32)[self._cues]}
