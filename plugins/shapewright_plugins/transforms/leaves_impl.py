"""Adds and joins the leaves of observations."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from tensordict import TensorDictBase

from shapewright.backend.tensors import discard
from shapewright.runtime import Stateless
from shapewright.shapes import DType
from shapewright.shapes.keys import nested
from shapewright_plugins.transforms.values_impl import cast


@dataclass
class Join:
    """Which leaves are joined into which, and along what axis."""

    keys: Sequence[str]
    into: str
    scalars: Sequence[str]
    dim: int
    dtype: DType

    def __call__(self, data: TensorDictBase) -> None:
        parts = {key: data.get(nested(key), None) for key in self.keys}
        if parts[self.keys[0]] is None:
            return  # a sample of another group
        for key in self.scalars:
            parts[key] = parts[key].unsqueeze(-1)
        for key in self.keys:
            discard(data, key)
        tensors = [cast(part, self.dtype) for part in parts.values()]
        data.set(nested(self.into), torch.cat(tensors, self.dim))


class Concat(Stateless):
    """A transform that replaces leaves by their concatenation."""

    def __init__(self, joins: Sequence[Join]) -> None:
        super().__init__()
        self.joins = joins

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        for join in self.joins:
            join(tensordict)
        return tensordict


class AgentId(Stateless):
    """A transform that adds each agent's one-hot."""

    def __init__(self, groups: Sequence[str]) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        for group in map(tensordict.get, self.groups):
            envs, agents = group.batch_size
            group.set("agent_id", torch.eye(agents, device=group.device).repeat(envs, 1, 1))
        return tensordict
