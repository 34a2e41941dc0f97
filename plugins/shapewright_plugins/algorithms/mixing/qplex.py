"""QPLEX's duplex dueling mixer (Wang et al. 2021), written as a user's mixer would be."""

from collections.abc import Mapping, Sequence
from math import prod

import torch
from torch import Tensor, nn

_HEADS = 4
_MARGIN = 1.0
"""Is taken off each advantage below zero. Without it, the total is flat where an agent's Q-values
tie, and training stalls at the tie between a poor greedy action and the best one."""


class Qplex(nn.Module):
    """Adds up the agents' Q-values, and weighs each one's advantage by the state and joint action.

    No weight is negative and no advantage positive, so the greedy joint action has the highest
    total. Unlike QMIX, this can represent every team value for which that holds.
    """

    def __init__(
        self, inputs: Mapping[str, Sequence[int]], agents: int, actions: int, width: int
    ) -> None:
        super().__init__()
        size = sum(map(prod, inputs.values()))

        def mlp(fan_in: int, fan_out: int) -> nn.Module:
            return nn.Sequential(nn.Linear(fan_in, width), nn.ReLU(), nn.Linear(width, fan_out))

        self.scale, self.shift = mlp(size, agents), mlp(size, agents)
        self.weights = mlp(size + agents * actions, _HEADS * agents)

    def forward(
        self, chosen: Tensor, *inputs: Tensor, values: Tensor, actions: Tensor, alive: Tensor
    ) -> Tensor:
        state = torch.cat([x.flatten(1) for x in inputs], -1)
        scale = 1 + self.scale(state).abs()  # near 0, it would cut an agent off from the loss
        transformed = scale * chosen + self.shift(state)
        advantages = (scale * (chosen - values.amax(-1))).detach()

        one_hots = actions[..., None] == torch.arange(values.shape[-1], device=values.device)
        joint_action = (one_hots & alive[..., None]).flatten(1).float()
        heads = self.weights(torch.cat([state, joint_action], -1)).unflatten(-1, (_HEADS, -1))
        weighted = heads.abs().mean(1) * (advantages - _MARGIN * (advantages < 0))
        total: Tensor = ((transformed - advantages + weighted) * alive).sum(-1)
        return total
