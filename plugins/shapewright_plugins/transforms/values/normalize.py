"""Standardises observations by their running mean and standard deviation."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from shapewright.runtime import StepTransform, Values
from shapewright.runtime.distributed import sum_over_processes
from shapewright.shapes import DType
from shapewright.shapes.keys import group_of
from shapewright_plugins.transforms.values.functions import bounded, cast


class Standardiser(nn.Module):
    """Standardises one tensor by its running mean and standard deviation.

    For a padded tensor, `exists` is `[agent, last axis]`: True for real entries, False for padding.
    """

    count: Tensor
    mean: Tensor
    squares: Tensor
    """Each element's sum of squared deviations from its running mean: variance times count."""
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
        """The count, mean and sum of squared deviations at the last merge across processes."""

    def update(self, values: Tensor, mask: Tensor) -> None:
        """Updates the statistics with the `values` whose `[env]` or `[env, agent]` mask is True."""
        self._pooled = self._pooled or self._copied()
        rows = tuple(range(mask.ndim))
        counts = mask.reshape(*mask.shape, *[1] * self.mean.ndim)
        counts = counts if self.exists is None else (counts & self.exists).expand_as(values)
        values = torch.where(counts, values.double(), self.mean)
        self.count += counts.sum(rows).view_as(self.count)
        difference = values - self.mean
        self.mean += difference.sum(rows) / self.count.clamp(min=1)
        self.squares += (difference * (values - self.mean)).sum(rows)

    def pool(self) -> None:
        """Merges in the statistics that the other processes have gathered since the last call."""
        count, mean, squares = self._pooled or self._copied()
        shift = self.mean - mean
        changes = (
            self.count - count,
            self.count * shift,
            self.squares + self.count * shift**2 - squares,
        )
        added, total, spread = map(sum_over_processes, changes)
        self.count.copy_(count + added)
        self.mean.copy_(mean + total / self.count.clamp(min=1))
        self.squares.copy_(squares + spread - total**2 / self.count.clamp(min=1))
        self._pooled = self._pooled or self._copied()
        torch._foreach_copy_(self._pooled, self._copied())  # in place, to keep a compiled graph

    def _copied(self) -> list[Tensor]:
        return [tensor.clone() for tensor in (self.count, self.mean, self.squares)]

    @property
    def deviation(self) -> Tensor:
        return (self.squares.clamp(min=0) / self.count.clamp(min=1) + 1e-8).sqrt()

    def forward(self, values: Tensor) -> Tensor:
        scores = cast((values.double() - self.mean) / self.deviation, self.dtype)
        scores = scores if self.exists is None else torch.where(self.exists, scores, 0)
        return bounded(scores, -self.clip, self.clip)


class Normalize(StepTransform):
    """Standardises observations by running statistics, which each step updates until `freeze`."""

    frozen = False
    has_fixed_state = True

    def __init__(self, functions: Mapping[str, Standardiser]) -> None:
        super().__init__()
        self.by_key = dict(functions)
        """Each key's `Standardiser`, so that a source run's statistics can be loaded by key."""
        self.standardisers = nn.ModuleList(functions.values())

    def freeze(self) -> None:
        """Stops updating the statistics, as TorchRL's `VecNorm.freeze` does."""
        self.frozen = True

    def pool(self) -> None:
        """Merges the statistics with those of the run's other processes."""
        for standardiser in self.by_key.values():
            standardiser.pool()

    def forward(self, values: Values) -> Values:
        present = (key for key in self.by_key if key in values)
        return values | {key: self.by_key[key](torch.as_tensor(values[key])) for key in present}

    def denormalise(self, values: Values) -> Values:
        """Undoes `forward`, except for its clipping."""
        present = {key: part for key, part in self.by_key.items() if key in values}
        return values | {k: values[k] * part.deviation + part.mean for k, part in present.items()}

    def reset(self, state: Any, values: Values, reset_mask: Tensor) -> tuple[Any, Values]:
        self._update(values, reset_mask)
        return state, self.forward(values)

    def step(self, state: Any, before: Values, values: Values) -> tuple[Any, Values]:
        self._update(values, torch.ones_like(torch.as_tensor(values["done"])[:, 0]))
        return state, self.forward(values)

    def _update(self, values: Values, envs: Tensor) -> None:
        if not self.frozen:
            for key, standardiser in self.by_key.items():
                group = group_of(key)
                mask = torch.as_tensor(values[f"{group}.mask"]) & envs[:, None] if group else envs
                standardiser.update(torch.as_tensor(values[key]), mask)
