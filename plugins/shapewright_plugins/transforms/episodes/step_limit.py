"""Truncates episodes after a number of steps."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from shapewright.runtime import StepTransform, Values


class StepLimit(StepTransform):
    """Truncates each env's episode after `steps` steps. Its state is the `[env, 1]` step count."""

    has_fixed_state = True

    def __init__(self, steps: int, groups: Sequence[str]) -> None:
        super().__init__()
        self.steps, self.groups = steps, list(groups)

    def reset(self, state: Any, values: Values, reset_mask: Tensor) -> tuple[Any, Values]:
        return torch.where(reset_mask[:, None], 0, 0 if state is None else state), values

    def step(self, state: Any, before: Values, values: Values) -> tuple[Any, Values]:
        is_cut = (state + 1 >= self.steps) & ~torch.as_tensor(values["done"])
        for prefix in ("", *(f"{group}." for group in self.groups)):
            done, truncated = (torch.as_tensor(values[prefix + k]) for k in ("done", "truncated"))
            cut = (is_cut[:, None] if prefix else is_cut) & ~done
            values = values | {f"{prefix}done": done | cut, f"{prefix}truncated": truncated | cut}
        return state + 1, values
