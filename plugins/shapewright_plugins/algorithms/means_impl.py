"""Means that leave out what is not to count."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor


def mean(terms: Tensor, weights: Tensor) -> Tensor:
    """Over the terms whose weight is not 0, whatever the others hold. It is 0 if there are none."""
    counts = weights > 0
    return torch.where(counts, terms * weights, 0).sum() / counts.sum().clamp(min=1)


def averaged(updates: Sequence[Mapping[str, Tensor]]) -> dict[str, float]:
    """The metrics of an iteration, from those of the updates that were made."""
    made = [update for update in updates if update]
    if not made:
        return {}
    means = [torch.stack([each[name] for each in made]).mean() for name in made[0]]
    return dict(zip(made[0], torch.stack(means).tolist(), strict=True))
