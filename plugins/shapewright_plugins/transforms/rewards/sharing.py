"""Replaces each agent's reward by its group's total."""

from collections.abc import Mapping
from typing import Any

import torch

from shapewright.runtime import StepTransform, Values


class TeamReward(StepTransform):
    """Sums each group's `[env, agent, 1]` rewards over the agents, and scales by its factor."""

    has_fixed_state = True

    def __init__(self, factors: Mapping[str, float]) -> None:
        super().__init__()
        self.factors = {f"{group}.reward": factor for group, factor in factors.items()}

    def step(self, state: Any, before: Values, values: Values) -> tuple[Any, Values]:
        for key in self.factors.keys() & values.keys():
            rewards = torch.as_tensor(values[key])
            total = self.factors[key] * rewards.sum(-2, keepdim=True)
            values = values | {key: total.expand_as(rewards).contiguous()}
        return state, values
