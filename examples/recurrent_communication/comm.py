"""Agents that each keep a memory, and tell their living teammates what they remember."""

from math import prod

import torch
from torch import Tensor, nn


class RecurrentComm(nn.Module):
    """A GRU for each agent, whose input includes the mean of its teammates' messages."""

    def __init__(self, inputs: dict[str, tuple[int, ...]], outputs: int, width: int) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(sum(map(prod, inputs.values())), width), nn.ReLU())
        self.speak = nn.Linear(2 * width, width)
        self.cell = nn.GRUCell(2 * width, width)
        self.head = nn.Linear(width, outputs)

    def forward(self, *inputs: Tensor, alive: Tensor, memory: Tensor) -> dict[str, Tensor]:
        """Inputs are `[batch, agent, ...]`, and `alive` is `[batch, agent]`."""
        obs = self.encode(torch.cat([x.flatten(2) for x in inputs], -1))
        messages = self.speak(torch.cat([obs, memory], -1)) * alive[..., None]
        teammates = (alive.sum(1) - 1).clamp(min=1)[:, None, None]
        heard = (messages.sum(1, keepdim=True) - messages) / teammates
        # `nn.GRUCell` takes one batch axis, so the agents are folded into it.
        state = self.cell(torch.cat([obs, heard], -1).flatten(0, 1), memory.flatten(0, 1))
        state = state.view_as(memory)
        return {"outputs": self.head(state), "memory": state}
