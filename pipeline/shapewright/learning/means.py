"""Loss weights, and means that leave out dead agents."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.backend.collectives import differentiable_sum, sum_over_processes, world_size
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import WRONG_LOSS


@dataclass(frozen=True)
class LossWeights:
    """The `[..., agent]` weights of a minibatch's loss terms. `alive` is 0 for a dead agent.

    For a living agent it is 1, or the importance weight of prioritised replay.
    """

    alive: Tensor
    acting: Tensor
    """`[..., agent]` loss weights that are 0 for an agent that is dead or waits for its turn."""
    denominators: tuple[Tensor, Tensor, Tensor] | None = None
    """Precomputed divisors of the means over living agents, acting agents and teams, or None."""

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.alive, self.acting))

    def with_denominators(self) -> "LossWeights":
        """Returns a copy with `denominators` counted over all processes, in one all-reduce.

        Each mean is then this process's share. The shares average to the mean over all rows, and
        so do their gradients, which is exact for a loss that is a sum of means.
        """
        counts = [self.alive.count_nonzero(), self.acting.count_nonzero(), self._team.sum()]
        totals = sum_over_processes(torch.stack([count.float() for count in counts]))
        alive, acting, team = (totals.clamp(min=1e-20) / world_size()).unbind()
        return replace(self, denominators=(alive, acting, team))

    def mean_alive(self, terms: Tensor) -> Tensor:
        """Returns the weighted mean of `[..., agent]` terms over the living agents."""
        if self.denominators is None:
            return masked_mean(terms, self.alive)
        return _weighted_sum(terms, self.alive / self.denominators[0])

    def mean_acting(self, terms: Tensor, *, weighted: bool = True) -> Tensor:
        """Averages `[..., agent]` terms over acting agents, importance-weighted if `weighted`."""
        weights = self.acting if weighted else self.acting.sign()
        if self.denominators is None:
            return masked_mean(terms, weights)
        return _weighted_sum(terms, weights / self.denominators[1])

    def mean_team(self, terms: Tensor) -> Tensor:
        """Returns the weighted mean of team-level loss terms, over steps with a living agent."""
        total = (self._team * terms).sum()
        if self.denominators is None:
            return differentiable_sum(total) / sum_over_processes(self._team.sum()).clamp(min=1e-20)
        return total / self.denominators[2]

    @property
    def _team(self) -> Tensor:
        return self.alive.amax(-1)


def masked_mean(terms: Tensor, weights: Tensor) -> Tensor:
    """Returns the mean of `terms * weights` over the entries whose weight is positive, or 0.

    With several processes it covers the rows of all, so any function of it is as in one process.
    """
    count = (weights > 0).sum()
    if world_size() == 1:
        return _weighted_sum(terms, weights / count.clamp(min=1))
    total = _weighted_sum(terms, weights.to(torch.result_type(terms, weights)))
    sums = differentiable_sum(torch.stack([total, count.to(total.dtype)]))
    return sums[0] / sums[1].detach().clamp(min=1)


def has_next_value(agents: TensorDictBase, next_agents: TensorDictBase) -> Tensor:
    """Returns True for agents whose next value is bootstrapped: still alive, or only truncated."""
    mask: Tensor = next_agents["mask"] | (agents["mask"] & ~next_agents["terminated"][..., 0])
    return mask


def _weighted_sum(terms: Tensor, weights: Tensor) -> Tensor:
    if terms.shape != weights.shape:  # they would be broadcast against each other
        message = (
            f"a mean is taken of {list(terms.shape)} terms, with weights {list(weights.shape)}"
        )
        fix = "give one term for each agent and row: reduce any further axis first"
        raise Fault(WRONG_LOSS(message, "algorithm.learner", help=fix))
    return torch.where(weights > 0, terms, 0.0).flatten() @ weights.flatten()
