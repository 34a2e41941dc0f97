"""Masks and means that leave out dead agents and skipped updates."""

from collections.abc import Mapping, Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor


def bootstrapped(step: TensorDictBase, next_step: TensorDictBase) -> Tensor:
    """Returns which of a group's agents have a next value: the living, and the truncated."""
    mask: Tensor = next_step["mask"] | (step["mask"] & ~next_step["terminated"][..., 0])
    return mask


def masked_mean(terms: Tensor, weights: Tensor) -> Tensor:
    """Returns the mean of the weighted terms whose weight is not 0, or 0 if there are none."""
    counts = weights > 0
    return torch.where(counts, terms * weights, 0).sum() / counts.sum().clamp(min=1)


def mean_metrics(updates: Sequence[Mapping[str, Tensor]]) -> dict[str, float]:
    """Returns the metrics of an iteration, from those of the updates that were made."""
    made = [update for update in updates if update]
    if not made:
        return {}
    means = [torch.stack([each[name] for each in made]).mean() for name in made[0]]
    return dict(zip(made[0], torch.stack(means).tolist(), strict=True))
