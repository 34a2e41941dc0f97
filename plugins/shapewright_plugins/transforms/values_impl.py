"""Functions of one tensor's values, and the running statistics of `normalize`."""

from collections.abc import Mapping, Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.envs import Transform

from shapewright.backend.devices import to_device
from shapewright.backend.tensors import torch_dtype
from shapewright.runtime import envs_to_reset
from shapewright.runtime.distributed import sum_over_processes
from shapewright.shapes import DType
from shapewright.shapes.keys import group_of, nested

Limit = float | Sequence[float] | None


def cast(tensor: Tensor, dtype: DType) -> Tensor:
    return tensor.to(torch_dtype(dtype))


def one_hot(tensor: Tensor, classes: int | Sequence[int], start: int, dtype: DType) -> Tensor:
    """One number of `classes` adds an axis. Several replace the last, which has one choice each."""
    indices = tensor.long() - start
    if isinstance(classes, int):
        return cast(nn.functional.one_hot(indices, classes), dtype)
    choices = zip(indices.unbind(-1), classes, strict=True)
    return cast(torch.cat([nn.functional.one_hot(*choice) for choice in choices], -1), dtype)


def bounded(tensor: Tensor, low: Limit, high: Limit) -> Tensor:
    if low is None and high is None:
        return tensor
    if tensor.dtype in (torch.bool, torch.int8, torch.int16):  # torch or ONNX clamps none of these
        return bounded(tensor.float(), low, high).to(tensor.dtype)
    return tensor.clamp(_beside(low, tensor), _beside(high, tensor))


def _beside(limit: Limit, tensor: Tensor) -> Tensor | None:
    if isinstance(limit, Sequence):
        return to_device(torch.tensor(limit, dtype=tensor.dtype), tensor.device)
    return None if limit is None else tensor.new_full((), limit)


def scale(
    tensor: Tensor, factor: float, offset: float, dtype: DType, low: Limit, high: Limit
) -> Tensor:
    """The bounds only undo rounding, which could otherwise leave the spec by a hair."""
    return bounded(cast(tensor, dtype) * factor + offset, low, high)


class Standardiser(nn.Module):
    """The running mean and deviation of one key, by which it is standardised.

    If the key is padded, `exists` flags what is not padding, as `[agent, last axis]`.
    """

    count: Tensor
    mean: Tensor
    squares: Tensor
    """The sum of squared differences from the mean."""
    exists: Tensor | None

    def __init__(
        self, shape: Sequence[int], clip: float, dtype: DType, exists: Sequence[Sequence[bool]] = ()
    ) -> None:
        super().__init__()
        self.clip, self.dtype = clip, dtype
        self.register_buffer("count", torch.zeros(shape if exists else (), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("squares", torch.zeros(shape, dtype=torch.float64))
        flags = (
            torch.tensor(exists).view(len(exists), *[1] * len(shape[1:]), -1) if exists else None
        )
        self.register_buffer("exists", flags, persistent=False)
        self._pooled: list[Tensor] = []
        """The count, the mean and the squares, as all of a run's processes last had them."""

    def update(self, values: Tensor, alive: Tensor | None = None) -> None:
        """Takes in `[n, ...]` values or, of `[n, agent, ...]` ones, those that are `alive`."""
        self._pooled = self._pooled or self._copied()
        alive = values.new_ones(len(values), dtype=torch.bool) if alive is None else alive
        rows = tuple(range(alive.ndim))
        counts = alive.reshape(*alive.shape, *[1] * self.mean.ndim)
        counts = counts if self.exists is None else (counts & self.exists).expand_as(values)
        values = torch.where(counts, values.double(), self.mean)
        self.count += counts.sum(rows).view_as(self.count)
        difference = values - self.mean
        self.mean += difference.sum(rows) / self.count.clamp(min=1)
        self.squares += (difference * (values - self.mean)).sum(rows)

    def pool(self) -> None:
        """Takes in the values that the other processes have, since this was last called."""
        count, mean, squares = self._pooled or self._copied()
        shift = self.mean - mean
        news = (
            self.count - count,
            self.count * shift,
            self.squares + self.count * shift**2 - squares,
        )
        added, total, spread = map(sum_over_processes, news)
        self.count.copy_(count + added)
        self.mean.copy_(mean + total / self.count.clamp(min=1))
        self.squares.copy_(squares + spread - total**2 / self.count.clamp(min=1))
        self._pooled = self._copied()

    def _copied(self) -> list[Tensor]:
        return [each.clone() for each in (self.count, self.mean, self.squares)]

    def forward(self, values: Tensor) -> Tensor:
        deviation = (self.squares.clamp(min=0) / self.count.clamp(min=1) + 1e-8).sqrt()
        scores = cast((values.double() - self.mean) / deviation, self.dtype)
        scores = scores if self.exists is None else torch.where(self.exists, scores, 0)
        return bounded(scores, -self.clip, self.clip)


class Normalize(Transform):
    """A transform that standardises keys, and gathers their statistics until it is frozen."""

    frozen = False

    def __init__(self, functions: Mapping[str, Standardiser]) -> None:
        super().__init__()
        self.keys = list(functions)
        self.standardisers = nn.ModuleList(functions.values())

    @property
    def by_key(self) -> dict[str, nn.Module]:
        """Each key's statistics, which `init` takes over one by one."""
        return dict(zip(self.keys, self.standardisers, strict=True))

    def freeze(self) -> None:
        """Stops the statistics, as TorchRL's `VecNorm.freeze` does."""
        self.frozen = True

    def pool(self) -> None:
        """Joins its statistics with those of the run's other processes."""
        for standardiser in self.standardisers:
            assert isinstance(standardiser, Standardiser)
            standardiser.pool()

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        return self._standardised(next_tensordict, slice(None))

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        return self._standardised(tensordict_reset, envs_to_reset(tensordict))

    def _standardised(self, data: TensorDictBase, envs: Tensor | slice) -> TensorDictBase:
        new = data[envs]
        for key, standardiser in zip(self.keys, self.standardisers, strict=True):
            assert isinstance(standardiser, Standardiser)
            if not self.frozen:
                values, group = new.get(nested(key)), group_of(key)
                standardiser.update(values, new.get((group, "mask")) if group else None)
            data.set(nested(key), standardiser(data.get(nested(key))))
        return data
