"""Base classes for policies that act on the outputs of one network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.distributions import Distribution

from shapewright.acting.distributions import ActionHead
from shapewright.learning.networks import GroupNetwork


class NetworkPolicy(ABC):
    """Runs one network, and calls `choose` to turn its outputs into an action."""

    def __init__(self, network: GroupNetwork, head: ActionHead) -> None:
        self.network, self.head = network, head

    @abstractmethod
    def choose(self, outputs: Tensor, mask: Tensor | None, *, explore: bool) -> dict[str, Tensor]:
        """Returns the `action`: a sampled one if `explore` is true, and else the greedy one."""

    @torch.no_grad()
    def act(self, observations: TensorDictBase, *, explore: bool) -> Mapping[str, Tensor]:
        outputs, extras = self.network.step(observations)
        return extras | self.choose(outputs, self.action_mask(observations), explore=explore)

    def action_mask(self, observations: TensorDictBase) -> Tensor | None:
        mask: Tensor | None = observations[self.network.group].get("action_mask", None)
        return mask


class StochasticPolicy(NetworkPolicy):
    """A policy whose network gives the parameters of a distribution over the legal actions."""

    def distribution(self, observations: TensorDictBase) -> Distribution:
        """Returns the distribution over raw actions, with gradients, for a loss."""
        outputs = self.network.outputs(observations)
        return self.distribution_of(outputs, self.action_mask(observations))

    def distribution_of(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        return self.head.distribution(self._actor_outputs(outputs), mask)

    def choose(self, outputs: Tensor, mask: Tensor | None, *, explore: bool) -> dict[str, Tensor]:
        outputs = self._actor_outputs(outputs)
        distribution = self.head.distribution(outputs, mask)
        # For a bit with probability 0.5, torch's `mode` is NaN.
        raw_action = distribution.sample() if explore else distribution.mode.nan_to_num()
        return {
            self.network.writes: outputs,
            "raw_action": raw_action,
            "log_prob": distribution.log_prob(raw_action),
            "action": self.head.action(raw_action),
        }

    def _actor_outputs(self, outputs: Tensor) -> Tensor:
        """Returns the outputs without the value head's, if the actor and critic share a trunk."""
        heads = self.network.heads
        return outputs[..., : heads[self.network.writes]] if heads else outputs
