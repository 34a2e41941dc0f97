"""A small task that is learnt in seconds, and ways to spoil it."""

import numpy as np


class Signs:
    """Each of two agents earns `scale` for naming the largest of its three numbers.

    `level` is added to every reward.
    """

    def __init__(self, num_envs, scale=1.0, is_blind=False, level=0, length=10, fails_at=None):
        self.envs, self.scale, self.is_blind = num_envs, scale, is_blind
        self.level, self.length = level, length
        self.t = np.zeros(num_envs, int)
        if level == fails_at:
            raise ValueError(f"there is no level {level}")

    def reset(self, reset_mask, seeds):
        if seeds is not None:
            self.rng = np.random.default_rng(seeds)
            self.numbers = np.zeros((self.envs, 2, 3), np.float32)
        self.t[reset_mask] = 0
        self.numbers[reset_mask] = self.rng.normal(size=(reset_mask.sum(), 2, 3))
        return self._observed()

    def step(self, actions):
        is_right = actions["team"] == self.numbers.argmax(-1)
        self.t += 1
        self.numbers = self.rng.normal(size=(self.envs, 2, 3)).astype(np.float32)
        reward = self.scale * is_right + self.level
        return self._observed() | {"team.reward": reward, "truncated": self.t >= self.length}

    def render(self):
        return np.full((8, 8, 3), 20 * self.t[0], np.uint8)

    def _observed(self):
        return {"team.observation": np.ones_like(self.numbers) if self.is_blind else self.numbers}


def signs(frames=4000, batch=400, **args):
    spec = {"kind": "continuous", "shape": [3]}
    return {
        "agents": {"team": 2},
        "env": {"library": "arrays", "target": "ailing_envs.Signs", "args": args},
        "specs": {"team": {"observation": spec, "action": {"kind": "categorical", "n": 3}}},
        "collector": {"num_envs": 4, "frames_per_batch": batch, "total_frames": frames},
        "logger": {"mode": "disabled"},
    }
