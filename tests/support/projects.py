"""A user's small project: an env, a network and a helper module, written into a folder."""

from pathlib import Path

from experiments import box, discrete, written

ENV = '''
import numpy as np


class Cues:
    """In each of 4 steps, an agent sees one of 3 cues and earns 1 for naming it."""

    def __init__(self, num_envs, agents=2, pay=1):
        self.t, self.cues = np.zeros(num_envs, int), np.zeros((num_envs, agents), int)
        self.pay = float(pay)

    def reset(self, chosen, seeds):
        self.rng = self.rng if seeds is None else np.random.default_rng(seeds)
        self.t[chosen] = 0
        self.cues[chosen] = self.rng.integers(3, size=self.cues[chosen].shape)
        return {"p.observation": np.eye(3, dtype=np.float32)[self.cues]}

    def step(self, actions):
        rewards = self.pay * (actions["p"] == self.cues)
        self.t += 1
        self.cues = self.rng.integers(3, size=self.cues.shape)
        seen = np.eye(3, dtype=np.float32)[self.cues]
        return {"p.observation": seen, "p.reward": rewards, "terminated": self.t >= 4}

    def render(self):
        return np.zeros((4, 4, 3), np.uint8)


def right(observation, action_mask):
    return int(observation.argmax())


def wrong(observation, action_mask):
    return (int(observation.argmax()) + 1) % 3
'''
NET = """
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.bias, self.outputs = nn.Parameter(torch.zeros(outputs)), outputs

    def forward(self, cue):
        from layers import answer

        return 50 * answer(cue)[:, : self.outputs] + self.bias
"""
RIGHT = "def answer(cue):\n    return cue\n"
WRONG = "def answer(cue):\n    return cue.roll(1, -1)\n"
"""With these helper modules, the untrained network scores 4 and 0."""


def project(folder=".", layers=RIGHT, **sections):
    """Returns the experiment file."""
    for name, text in {"cues.py": ENV, "net.py": NET, "layers.py": layers}.items():
        written(text, Path(folder, name))
    config = {
        "agents": {"p": 2},
        "env": {"library": "arrays", "target": "cues.Cues", "args": {"agents": "${agents.p}"}},
        "specs": {"p": {"observation": box(3), "action": discrete(3)}},
        "model": {"type": "module", "target": "net.Net"},
        "algorithm": {"epochs": 1},
        "collector": {"num_envs": 2, "frames_per_batch": 8, "total_frames": 8},
        "logger": {"mode": "disabled"},
    }
    return written(config | sections, Path(folder, "exp.yaml"))
