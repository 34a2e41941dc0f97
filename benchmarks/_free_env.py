"""An env that costs nothing, for timing all that is not the env."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

FEATURES, CHOICES, EPISODE = 18, 5, 25


class FreeEnv:
    """Shows observations that were drawn beforehand, and truncates all episodes together."""

    def __init__(self, num_envs: int, agents: int) -> None:
        shape = (EPISODE + 1, num_envs, agents, FEATURES)
        self._shown = np.random.default_rng(0).standard_normal(shape, np.float32)
        self._step = 0

    def reset(self, chosen: Any, seeds: Sequence[int] | None) -> dict[str, Any]:
        self._step = 0
        return {"team.observation": self._shown[0]}

    def step(self, actions: Mapping[str, Any]) -> dict[str, Any]:
        self._step += 1
        shown = self._shown[self._step]
        cut = np.full(len(shown), self._step == EPISODE)
        return {"team.observation": shown, "team.reward": shown[..., 0], "truncated": cut}


class SlowEnv(FreeEnv):
    """Waits 5 ms for each env's step, one after another."""

    def step(self, actions: Mapping[str, Any]) -> dict[str, Any]:
        time.sleep(0.005 * self._shown.shape[1])
        return super().step(actions)


def free_env(agents: int, *, continuous: bool = False) -> list[str]:
    """Returns the words of a command that trains on it."""
    name = "_free_continuous.yaml" if continuous else "_free.yaml"
    return [str(Path(__file__).with_name(name)), f"agents.team={agents}"]
