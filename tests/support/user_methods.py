"""Memories, extra outputs, mixers and rewards as users write them, and a game to try mixers on."""

from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch import nn

from shapewright_plugins import algorithms
from shapewright_plugins.algorithms import masked_mean


class Gru(nn.Module):
    """Takes any inputs, in either scope. With `extra`, it has an extra output of that width."""

    def __init__(self, inputs, outputs, width=4, extra=0):
        super().__init__()
        self.cell = nn.GRUCell(sum(map(prod, inputs.values())), width)
        self.head, self.extra = nn.Linear(width, outputs + extra), extra

    def forward(self, *inputs, memory, alive=None):
        rows = torch.cat([x.flatten(memory.ndim - 1) for x in inputs], -1).flatten(0, -2)
        state = self.cell(rows, memory.flatten(0, -2)).view_as(memory)
        if not self.extra:
            return {"outputs": self.head(state), "memory": state}
        outputs, extra = self.head(state).tensor_split([-self.extra], -1)
        return {"outputs": outputs, "memory": state, "extra": extra}


class Sum(nn.Module):
    """Its memory is `weight` times the sum of its first inputs so far, and so is every output."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight, self.outputs = nn.Parameter(torch.ones(())), outputs

    def forward(self, observation, memory):
        total = memory + self.weight * observation[:, :1]
        return {"outputs": total.expand(-1, self.outputs), "memory": total}


class Weighted(nn.Module):
    """A mixer with a positive weight for each agent. It keeps what it was last given."""

    def __init__(self, inputs, agents, keeps=False):
        super().__init__()
        self.inputs, self.keeps = inputs, keeps
        self.weights = nn.Linear(sum(map(prod, inputs.values())), agents)

    def forward(self, chosen, *inputs, values, actions, alive):
        if self.keeps:
            self.given = chosen, values, actions, alive
        state = torch.cat([x.flatten(1) for x in inputs], -1)
        return (self.weights(state).sigmoid() * chosen).sum(-1)


def _with_bonus(base):
    @dataclass(kw_only=True)
    class Curious(base):
        """Is paid `bonus` times a built weight, which starts at 1 and which a loss pulls to 0."""

        bonus: float = 1.0
        extra: str | None = None

        def build(self):
            self.size = nn.Parameter(torch.ones(()))

        def intrinsic_reward(self, batch):
            return self.bonus * self.size * torch.ones_like(batch[self.context.group, "mask"])

        def losses(self, minibatch, weights):
            losses = super().losses(minibatch, weights) | {"loss_size": self.size.square()}
            if self.extra:
                network = self.q if hasattr(self, "q") else self.actor
                size = network.outputs(minibatch, self.extra).square().mean(-1)
                losses["loss_extra"] = masked_mean(size, weights.alive)
            return losses

    return Curious


for _name in set(algorithms.__all__) - {"masked_mean"}:
    globals()[f"Curious{_name}"] = _with_bonus(getattr(algorithms, _name))


class MatrixGame:
    """A game of one step, in which the best joint action has the worst neighbours."""

    PAYOFFS = np.array([[8, -12, -12], [-12, 2, 2], [-12, 2, 2]], np.float32)

    def __init__(self, num_envs):
        self.observations = {"team.observation": np.ones((num_envs, 2, 1), np.float32)}

    def reset(self, reset_mask, seeds):
        return self.observations

    def step(self, actions):
        reward = self.PAYOFFS[tuple(actions["team"].T)][:, None].repeat(2, 1)
        ends = np.ones(len(reward), bool)
        return self.observations | {"team.reward": reward, "terminated": ends}


class Opposites(MatrixGame):
    """Pays for two different actions. Independent agents that look alike succeed at most 2 in 3."""

    PAYOFFS = 1 - np.eye(3, dtype=np.float32)
