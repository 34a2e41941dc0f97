"""Envs, wrappers and helpers for the tests of exported policies."""

import numpy as np
import onnxruntime
import torch
from gymnasium import spaces
from pettingzoo.utils import BaseParallelWrapper
from torch import nn
from torchrl.envs import Transform

from toy_envs import Toy

SPACES = {
    "vector": lambda agent: spaces.Box(-1, 1, (2,)),
    "from_five": lambda agent: spaces.Discrete(3, start=5),
    "dials": lambda agent: spaces.MultiDiscrete([2, 5], np.int16, start=[-1, 18 + 10 * agent]),
    "grid": lambda agent: spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, 10], [20, 30]]),
    "uneven": lambda agent: spaces.Box(np.zeros((2, 1)), np.array([[0.1], [0.3]]), dtype=float),
    "unlike": lambda agent: spaces.Box(1, 2, (2 - agent,)),
    "bits": lambda agent: spaces.MultiBinary(2),
}


class Spaced(Toy):
    """Two agents with spaces from `SPACES`. It refuses an action that its space lacks."""

    def __init__(self, observation, action):
        super().__init__(["team_0", "team_1"], length=8)
        self.spaces = {
            agent: (SPACES[observation](index), SPACES[action](index))
            for index, agent in enumerate(self.possible_agents)
        }

    def observation_space(self, agent):
        return self.spaces[agent][0]

    def action_space(self, agent):
        return self.spaces[agent][1]

    def observe(self, agent):
        self.observation_space(agent).seed(int(self.rng.integers(2**31)))
        return self.observation_space(agent).sample()


class Labelled(BaseParallelWrapper):
    """A wrapper that takes any arguments, and changes nothing."""

    def __init__(self, env, **labels):
        super().__init__(env)


class Constant(nn.Module):
    """Gives `values` whatever it sees, as long as the learning rate is tiny."""

    def __init__(self, inputs, outputs, values):
        super().__init__()
        self.values = nn.Parameter(torch.tensor(values[:outputs], dtype=torch.float32))

    def forward(self, observation, *others):
        return self.values + 0 * observation[:, :1].float()


def runner(file):
    """Returns a function from a file's inputs, by name and in order, to its actions."""
    if file.endswith(".pt2"):
        module = torch.export.load(file).module()
        return lambda inputs: module(*map(torch.from_numpy, inputs.values())).numpy()
    session = onnxruntime.InferenceSession(file)
    return lambda inputs: session.run(["action"], inputs)[0]


class Halving(Transform):
    """Halves each action on its way to the env."""

    def _inv_apply_transform(self, action):
        return action / 2
