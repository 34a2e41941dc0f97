"""The torch code of the transforms `concat` and `agent_id`."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from shapewright.runtime import StepTransform, Values
from shapewright.shapes import DType
from shapewright_plugins.transforms.values.functions import cast


@dataclass
class Join:
    """Concatenates the tensors `keys` along `dim` as `into`. Those in `scalars` gain an axis."""

    keys: Sequence[str]
    into: str
    scalars: Sequence[str]
    dim: int
    dtype: DType

    def __call__(self, values: Values) -> Values:
        if self.keys[0] not in values:
            return values  # a sample of another group
        parts = {key: cast(torch.as_tensor(values[key]), self.dtype) for key in self.keys}
        tensors = [part[..., None] if key in self.scalars else part for key, part in parts.items()]
        others = {key: value for key, value in values.items() if key not in parts}
        return others | {self.into: torch.cat(tensors, self.dim)}


class Concat(StepTransform):
    """Replaces several observation tensors by their concatenation, once for each `Join`."""

    def __init__(self, joins: Sequence[Join]) -> None:
        super().__init__()
        self.joins = joins

    def forward(self, values: Values) -> Values:
        for join in self.joins:
            values = join(values)
        return values


class AgentId(StepTransform):
    def __init__(self, groups: Sequence[str]) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, values: Values) -> Values:
        for group in self.groups:
            if f"{group}.mask" in values:
                mask = torch.as_tensor(values[f"{group}.mask"])
                ids = torch.eye(mask.shape[1], device=mask.device).repeat(mask.shape[0], 1, 1)
                values = values | {f"{group}.agent_id": ids}
        return values
