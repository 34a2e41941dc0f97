"""Critic-regularised regression (Wang et al. 2020), for which TorchRL has no loss."""

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torchrl.objectives import LossModule

from shapewright.runtime import Policy
from shapewright.runtime.learning.context import LossWeights
from shapewright.shapes.keys import NEXT, STEPS
from shapewright_plugins.algorithms.bc_impl import BcLearner
from shapewright_plugins.algorithms.means_impl import masked_mean
from shapewright_plugins.algorithms.off_policy_impl import TdLearner, td_target

_GREATEST_WEIGHT = 20


def cloning_weight(advantage: Tensor, weighting: str, temperature: float) -> Tensor:
    """Returns how strongly an action of the dataset is cloned, given its advantage."""
    if weighting == "binary":
        return (advantage > 0).float()
    return (advantage / temperature).exp().clamp(max=_GREATEST_WEIGHT)


class _Networks(LossModule):
    """The actor, the critic and the critic's target."""

    critic: TensorDictModule
    critic_params: TensorDictParams
    target_critic_params: TensorDictParams

    def __init__(self, actor: nn.Module, critic: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.actor = actor
        self.convert_to_functional(critic, "critic", create_target_params=True)


@dataclass(kw_only=True)
class CrrLearner(TdLearner, BcLearner):
    """A learner that clones the actions its critic prefers. Its options are documented in `Crr`."""

    weighting: str
    temperature: float
    samples: int

    def build(self) -> tuple[Policy, Any]:
        self.critic = self.context.network("critic", writes="value", shared=self.share_parameters)
        policy, actor = BcLearner.build(self)
        return policy, _Networks(actor, self.critic)

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        own, following = minibatch.get(self.context.group), minibatch.get(NEXT)
        after = following.get(self.context.group)
        with torch.no_grad(), self.networks.target_critic_params.to_module(self.critic):
            next_value = self._state_value(following, self.actor.distribution(following))
        reward, terminated = after["reward"][..., 0], after["terminated"][..., 0]
        target = td_target(reward, next_value, terminated, own[STEPS][..., 0], self.gamma)

        values = self.critic.outputs(minibatch)
        is_discrete = bool(self.context.action.choices)
        value = (values.gather(-1, own["draw"][..., None]) if is_discrete else values)[..., 0]
        distribution = self.actor.distribution(minibatch)
        with torch.no_grad():
            advantage = value - self._state_value(minibatch, distribution)
        weight = cloning_weight(advantage, self.weighting, self.temperature)
        log_likelihood = self.log_likelihood(minibatch, distribution)
        return {
            "loss_value": masked_mean((value - target).square(), weights.alive),
            "loss_actor": masked_mean(-weight * log_likelihood, weights.acting),
            "weight": masked_mean(weight, weights.acting.sign()),
            "td_error": (value - target).detach().abs(),
        }

    def _state_value(self, steps: TensorDictBase, distribution: Any) -> Tensor:
        """The policy's own value: exact over classes, and from a few draws over numbers."""
        if self.context.action.choices:
            chances: Tensor = distribution.probs[..., 0, :]
            return (chances * self.critic.outputs(steps)).sum(-1)
        draws = distribution.sample((self.samples,)).clamp(-1, 1)
        tried = steps.select(*self.critic.in_keys, strict=False).expand(self.samples, *steps.shape)
        return self.critic.outputs(tried.set(self.context.key("draw"), draws)).mean(0)[..., 0]
