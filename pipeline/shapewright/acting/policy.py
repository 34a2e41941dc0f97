"""The policy of one group: what any policy does, and the kinds that need no algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Protocol

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.distributions import Distribution

from shapewright.acting.distributions import ActionHead
from shapewright.learning.networks import GroupNetwork


class Policy(Protocol):
    """Chooses the actions of one group. It need not have a learner, or a network.

    A policy whose randomness is only exploration noise sets `is_stochastic = False`.
    """

    def act(self, observations: TensorDictBase, /, *, explore: bool) -> Mapping[str, Tensor]:
        """Returns the `action` and the planned `acts` for one step, by name within the group."""


def is_stochastic(policy: Policy) -> bool:
    """Whether a policy was trained as a distribution, so that sampling from it may score better."""
    inner = getattr(policy, "policy", None)  # a learner or a warm-up policy acts through another
    return bool(getattr(policy, "is_stochastic", inner is None or is_stochastic(inner)))


class RandomPolicy:
    """A policy that draws uniformly among the legal actions."""

    def __init__(self, group: str, head: ActionHead) -> None:
        self._group, self._head = group, head

    def act(self, observations: TensorDictBase, *, explore: bool) -> Mapping[str, Tensor]:
        own = observations.get(self._group)
        draw = self._head.random(own.shape, own.get("action_mask", None))
        return {"action": self._head.action(draw)}


class NetworkPolicy(ABC):
    """A policy that runs one network, and leaves it to `choose` to act on the outputs."""

    def __init__(self, network: GroupNetwork, head: ActionHead) -> None:
        self.network, self.head = network, head

    @abstractmethod
    def choose(self, outputs: Tensor, mask: Tensor | None, *, explore: bool) -> dict[str, Tensor]:
        """Returns the `action`: the best one, with no random draw, unless it is to `explore`."""

    @torch.no_grad()
    def act(self, observations: TensorDictBase, *, explore: bool) -> Mapping[str, Tensor]:
        outputs, next_state = self.network.step(observations)
        return next_state | self.choose(outputs, self.action_mask(observations), explore=explore)

    def action_mask(self, observations: TensorDictBase) -> Tensor | None:
        mask: Tensor | None = observations[self.network.group].get("action_mask", None)
        return mask


class StochasticPolicy(NetworkPolicy):
    """A policy whose network gives the parameters of a distribution over the legal actions."""

    def distribution(self, observations: TensorDictBase) -> Distribution:
        """Returns the distribution, with gradients, for a loss."""
        outputs = self.network.outputs(observations)
        return self.distribution_of(outputs, self.action_mask(observations))

    def distribution_of(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        return self.head.distribution(self._own(outputs), mask)

    def _own(self, outputs: Tensor) -> Tensor:
        """Returns the outputs without those of a critic on the same trunk."""
        heads = self.network.heads
        return outputs[..., : heads[self.network.writes]] if heads else outputs

    def choose(self, outputs: Tensor, mask: Tensor | None, *, explore: bool) -> dict[str, Tensor]:
        outputs = self._own(outputs)
        distribution = self.head.distribution(outputs, mask)
        draw = distribution.sample() if explore else self.head.likeliest(outputs, mask)
        return {
            self.network.writes: outputs,
            "raw_action": draw,
            "log_prob": distribution.log_prob(draw),
            "action": self.head.action(draw),
        }
