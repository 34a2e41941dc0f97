"""Masks and means that leave out dead agents and skipped updates."""

from collections.abc import Mapping, Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor


def bootstrapped(step: TensorDictBase, next_step: TensorDictBase) -> Tensor:
    """Returns which of a group's agents have a next value: the living, and the truncated."""
    mask: Tensor = next_step["mask"] | (step["mask"] & ~next_step["terminated"][..., 0])
    return mask


class MaskedMean:
    """Takes means of weighted terms, over those whose weight is not 0. With none, they are 0."""

    def __init__(self, weights: Tensor) -> None:
        self._counts = weights > 0
        self._shares = (weights / self._counts.count_nonzero().clamp(min=1)).flatten()

    def __call__(self, terms: Tensor) -> Tensor:
        return torch.where(self._counts, terms, 0.0).flatten() @ self._shares


def masked_mean(terms: Tensor, weights: Tensor) -> Tensor:
    return MaskedMean(weights)(terms)


def mean_metrics(updates: Sequence[Mapping[str, Tensor]]) -> dict[str, float]:
    """Returns the metrics of an iteration, from those of the updates that were made."""
    made = [update for update in updates if update]
    if not made:
        return {}
    means = [torch.stack([each[name] for each in made]).mean() for name in made[0]]
    return dict(zip(made[0], torch.stack(means).tolist(), strict=True))
