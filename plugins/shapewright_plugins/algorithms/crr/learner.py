from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.runtime import LossWeights, Policy
from shapewright.shapes.keys import NEXT
from shapewright_plugins.algorithms.bc.learner import BcLearner
from shapewright_plugins.algorithms.off_policy.critic import Critic
from shapewright_plugins.algorithms.off_policy.learner import TdLearner, q_mean
from shapewright_plugins.algorithms.off_policy.weights import Weights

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

    def build_policy(self) -> tuple[Policy, Weights]:
        make = partial(Critic, self.context, shared=self.share_parameters)
        self.critic = make()
        self.target_critic = self.targets.of(self.critic, make)
        policy, _ = BcLearner.build_policy(self)
        critics = {"critic": self.critic, "target_critic": self.target_critic}
        return policy, {"actor": self.actor.network, **critics}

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
            "loss_value": weights.mean_alive((value - target).square()),
            "loss_actor": weights.mean_acting(-weight * log_likelihood),
            "weight": weights.mean_acting(weight, weighted=False),
            "td_error": (value - target).detach().abs(),
            **q_mean(value, weights),
        }

    def _taken_value(self, steps: TensorDictBase) -> Tensor:
        raw_actions = steps[self.context.key("raw_action")]
        if self.context.action.choices:
            value: Tensor = self.critic(steps).gather(-1, raw_actions[..., None])[..., 0]
        else:
            value = self.critic(steps, raw_actions)
        return value

    def _state_value(self, critic: Critic, steps: TensorDictBase, distribution: Any) -> Tensor:
        """Returns V(s), the policy's expected Q: exact for discrete actions, and else sampled."""
        if self.context.action.choices:
            value: Tensor = (distribution.probs[..., 0, :] * critic(steps)).sum(-1)
        else:
            raw_actions = distribution.sample((self.samples,)).clamp(-1, 1)
            value = critic(steps.expand(self.samples, *steps.shape), raw_actions).mean(0)
        return value
