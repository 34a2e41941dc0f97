"""Masks and means that leave out dead agents and skipped updates."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.backend.collectives import alone, differentiable_sum
from shapewright.diagnostics import Fault
from shapewright.diagnostics.module_codes import WRONG_LOSS
from shapewright.runtime.distributed import mean_over_processes, sum_over_processes, world_size

IS_MADE = "is_made"
"""Among an update's metrics: a flag that is false if its step was skipped."""


def bootstrapped(step: TensorDictBase, next_step: TensorDictBase) -> Tensor:
    """Returns which of a group's agents have a next value: the living, and the truncated."""
    mask: Tensor = next_step["mask"] | (step["mask"] & ~next_step["terminated"][..., 0])
    return mask


class MaskedMean:
    """Takes means of weighted terms, over those whose weight is not 0. With none, they are 0.

    In a run of several processes each gets its part: the mean of theirs is that of all the terms.
    """

    def __init__(self, weights: Tensor) -> None:
        self._counts = weights > 0
        count = sum_over_processes(self._counts.count_nonzero()).clamp(min=1) / world_size()
        self._shares = (weights / count).flatten()

    def __call__(self, terms: Tensor) -> Tensor:
        if terms.shape != self._counts.shape:  # they would be broadcast against each other
            found, due = list(terms.shape), list(self._counts.shape)
            message = f"a mean is taken of {found} terms, with weights {due}"
            fix = "give one term for each agent and row: reduce any further axis first"
            raise Fault(WRONG_LOSS(message, "algorithm.learner", help=fix))
        return torch.where(self._counts, terms, 0.0).flatten() @ self._shares


def of_all_processes(parts: dict[str, Tensor]) -> dict[str, Tensor]:
    """Turns this process's results of `MaskedMean` into the whole run's, by one message.

    Each keeps its own gradient, since the optimiser averages the gradients of all processes.
    """
    if world_size() == 1:
        return parts
    means = mean_over_processes(torch.stack([part.detach() for part in parts.values()]))
    return {
        name: mean + (part - part.detach())
        for (name, part), mean in zip(parts.items(), means, strict=True)
    }


def masked_mean(terms: Tensor, weights: Tensor) -> Tensor:
    """Returns the mean of `[..., agent]` terms under weights of that shape, without the dead.

    It is that of all a run's processes, so any function of it is as in one process.
    """
    if world_size() == 1:
        return MaskedMean(weights)(terms)
    with alone():
        own = MaskedMean(weights)(terms)
    count = (weights > 0).sum().to(own.dtype)
    sums = differentiable_sum(torch.stack([own * count, count]))
    return sums[0] / sums[1].detach().clamp(min=1)


def mean_metrics(updates: Sequence[Mapping[str, Tensor]]) -> dict[str, float]:
    """Returns the metrics of an iteration, from those of the updates that were made."""
    values: dict[str, list[Tensor]] = defaultdict(list)
    flags = [update[IS_MADE] for update in updates if IS_MADE in update]
    is_made = iter(torch.stack(flags).tolist() if flags else ())
    for update in (each for each in updates if IS_MADE not in each or next(is_made)):
        for name, tensor in update.items():
            values[name].append(tensor)
    values.pop(IS_MADE, None)
    means = [torch.stack(each).float().mean() for each in values.values()]
    return dict(zip(values, torch.stack(means).tolist(), strict=True)) if means else {}
