"""Transforms with a memory for each env, which only that env's reset clears."""

from collections.abc import Callable, Mapping, Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import Transform

from shapewright.acting.transforms import History
from shapewright.building import direct
from shapewright.runtime import envs_to_reset
from shapewright.shapes.keys import nested


class StackFrames(Transform):
    """A transform that stacks each env's last observations."""

    def __init__(self, functions: Mapping[str, Callable[[list[Tensor]], Tensor]], n: int) -> None:
        super().__init__()
        self.joins = {nested(key): direct(join) for key, join in functions.items()}
        self.n = n
        self._frames: dict[tuple[str, ...], Tensor] = {}
        """`[n, env, ...]`"""

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        envs = envs_to_reset(tensordict)
        for key, join in self.joins.items():
            first = tensordict_reset.get(key)
            frames = self._frames.setdefault(key, first.new_zeros(self.n, *first.shape))
            frames[:, envs] = first[envs]
            tensordict_reset.set(key, join(list(frames)))
        return tensordict_reset

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        for key, join in self.joins.items():
            self._frames[key] = torch.cat([self._frames[key][1:], next_tensordict.get(key)[None]])
            next_tensordict.set(key, join(list(self._frames[key])))
        return next_tensordict

    def with_history(self, data: TensorDictBase, history: History) -> None:
        """Stacks frames that the caller keeps, as an exported policy's does."""
        for key, join in self.joins.items():
            data.set(key, join(history(key, data.get(key), self.n)))


class StepLimit(Transform):
    """A transform that truncates each env's episode after a number of steps."""

    def __init__(self, steps: int, groups: Sequence[str]) -> None:
        super().__init__()
        self.steps, self.groups = steps, list(groups)
        self._taken = torch.zeros(0)

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        if not len(self._taken):
            self._taken = torch.zeros_like(tensordict_reset.get("done"), dtype=torch.int64)
        self._taken[envs_to_reset(tensordict)] = 0
        return tensordict_reset

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        self._taken += 1
        cut = (self._taken >= self.steps) & ~next_tensordict.get("done")
        _truncate(next_tensordict, cut)
        for group in map(next_tensordict.get, self.groups):
            _truncate(group, cut[:, None] & ~group.get("done"))
        return next_tensordict

    def with_history(self, data: TensorDictBase, history: History) -> None:
        """Does nothing, since it changes no observation."""


def _truncate(data: TensorDictBase, where: Tensor) -> None:
    for flag in ("truncated", "done"):
        data.set(flag, data.get(flag) | where)
