"""JaxMARL's baseline network, written as a user's module."""

from math import prod

import torch
from torch import Tensor, nn


class Mlp(nn.Module):
    def __init__(self, inputs: dict[str, tuple[int, ...]], outputs: int) -> None:
        super().__init__()
        width = sum(map(prod, inputs.values()))
        hidden = [nn.Linear(width, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()]
        self.layers = nn.Sequential(*hidden, nn.Linear(64, outputs))

    def forward(self, *inputs: Tensor) -> Tensor:
        outputs: Tensor = self.layers(torch.cat([x.flatten(1) for x in inputs], 1))
        return outputs
