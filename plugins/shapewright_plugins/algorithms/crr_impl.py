"""Critic-regularised regression (Wang et al. 2020)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.learning.context import LossWeights
from shapewright.runtime import Policy
from shapewright.shapes.keys import NEXT
from shapewright_plugins.algorithms.bc_impl import BcLearner
from shapewright_plugins.algorithms.critic_impl import Critic
from shapewright_plugins.algorithms.means_impl import masked_mean
from shapewright_plugins.algorithms.off_policy_impl import TdLearner
from shapewright_plugins.algorithms.weights_impl import Weights

_GREATEST_WEIGHT = 20


def cloning_weight(advantage: Tensor, weighting: str, temperature: float) -> Tensor:
    """Returns how strongly an action of the dataset is cloned, given its advantage."""
    if weighting == "binary":
        return (advantage > 0).float()
    return (advantage / temperature).exp().clamp(max=_GREATEST_WEIGHT)


@dataclass(kw_only=True)
class CrrLearner(TdLearner, BcLearner):
    """A learner that clones the actions its critic prefers. Its options are documented in `Crr`."""

    weighting: str
    temperature: float
    samples: int

    def build(self) -> tuple[Policy, Weights]:
        make = partial(Critic, self.context, shared=self.share_parameters)
        self.critic = make()
        self.target_critic = self.targets.of(self.critic, make)
        policy, _ = BcLearner.build(self)
        networks = {
            "actor": self.actor.network,
            "critic_params": self.critic.network,
            "target_critic_params": self.target_critic.network,
        }
        return policy, networks

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        with torch.no_grad():
            after = minibatch[NEXT]
            next_value = self._state_value(
                self.target_critic, after, self.actor.distribution(after)
            )
        target = self.target_from(minibatch, next_value)

        value = self._taken_value(minibatch)
        distribution = self.actor.distribution(minibatch)
        with torch.no_grad():  # new passes, so that both networks are in evaluation mode
            baseline = self._state_value(self.critic, minibatch, self.actor.distribution(minibatch))
            advantage = self._taken_value(minibatch) - baseline
        weight = cloning_weight(advantage, self.weighting, self.temperature)
        log_likelihood = self.log_likelihood(minibatch, distribution)
        return {
            "loss_value": masked_mean((value - target).square(), weights.alive),
            "loss_actor": masked_mean(-weight * log_likelihood, weights.acting),
            "weight": masked_mean(weight, weights.acting.sign()),
            "td_error": (value - target).detach().abs(),
        }

    def _taken_value(self, steps: TensorDictBase) -> Tensor:
        """Returns the critic's value of each action that was taken."""
        draws = steps[self.context.key("draw")]
        if self.context.action.choices:
            value: Tensor = self.critic(steps).gather(-1, draws[..., None])[..., 0]
        else:
            value = self.critic(steps, draws)
        return value

    def _state_value(self, critic: Critic, steps: TensorDictBase, distribution: Any) -> Tensor:
        """The policy's own value: exact over classes, and from a few draws over numbers."""
        if self.context.action.choices:
            value: Tensor = (distribution.probs[..., 0, :] * critic(steps)).sum(-1)
        else:
            draws = distribution.sample((self.samples,)).clamp(-1, 1)
            value = critic(steps.expand(self.samples, *steps.shape), draws).mean(0)
        return value
