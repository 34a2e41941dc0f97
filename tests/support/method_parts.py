"""The sound base classes that `faulty_methods` and `sound_methods` build on."""

import math

import torch
from torch import nn

from shapewright_plugins.algorithms import (
    PpoLearner,
    masked_mean,
)


def size(inputs):
    return sum(math.prod(shape) for shape in inputs.values())


def flat(inputs, start=1):
    return torch.cat([x.flatten(start) for x in inputs], -1)


class Net(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.embed = nn.Linear(size(inputs), 16)
        self.head = nn.Linear(16, outputs)


class Gru(Net):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.cell = nn.GRUCell(16, 16)

    def step(self, x, memory):
        return self.cell(x.reshape(-1, 16), memory.reshape(-1, 16)).view_as(memory)


class Aux(Net):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.predict = nn.Linear(16, 18)

    def forward(self, *inputs):
        h = self.embed(flat(inputs)).tanh()
        return {"outputs": self.head(h), "prediction": self.predict(h)}


class PredictPpo(PpoLearner):
    def losses(self, minibatch, weights):
        error = (
            self.actor.outputs(minibatch, "prediction")
            - minibatch["next", self.context.group, "observation"]
        )
        return super().losses(minibatch, weights) | {
            "loss_aux": masked_mean(error.square().mean(-1), weights.acting)
        }


class Hyper(nn.Module):
    def __init__(self, inputs, agents):
        super().__init__()
        self.w = nn.Linear(size(inputs), agents)
        self.b = nn.Linear(size(inputs), 1)
