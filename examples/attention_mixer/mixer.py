"""A mixer that weighs the agents' Q-values by attention over them, as Qatten does."""

from math import prod

import torch
from torch import Tensor, nn


class AttentionMixer(nn.Module):
    """Each head shares its weight among the living agents. No weight is negative."""

    def __init__(self, inputs: dict[str, tuple[int, ...]], agents: int, heads: int = 4) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(sum(map(prod, inputs.values())), 64), nn.ReLU())
        self.scores = nn.Linear(64, heads * agents)
        self.head_weights, self.bias = nn.Linear(64, heads), nn.Linear(64, 1)

    def forward(
        self, chosen: Tensor, *inputs: Tensor, values: Tensor, actions: Tensor, alive: Tensor
    ) -> Tensor:
        """`chosen` and `alive` are `[batch, agent]`. Returns the team's value, `[batch]`."""
        state = self.encode(torch.cat([x.flatten(1) for x in inputs], -1))
        scores = self.scores(state).view(len(chosen), -1, chosen.shape[1])  # [batch, head, agent]
        attention = scores.masked_fill(~alive[:, None], -torch.inf).softmax(-1)
        by_head = (attention * chosen[:, None]).sum(-1)
        total: Tensor = (self.head_weights(state).abs() * by_head).sum(-1) + self.bias(state)[:, 0]
        return total
