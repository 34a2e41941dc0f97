"""The learner of ISAC and MASAC, on TorchRL's losses."""

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torch.distributions import Categorical
from torchrl.modules import TanhNormal
from torchrl.objectives import DiscreteSACLoss, SACLoss

from shapewright.runtime import LearnerContext, Policy
from shapewright.runtime.learning.context import LossWeights
from shapewright.runtime.policies.policy import NetworkPolicy
from shapewright_plugins.algorithms.means_impl import masked_mean
from shapewright_plugins.algorithms.off_policy_impl import Critic, TdLearner

_ILLEGAL = -1e8
"""Not infinite, since the loss multiplies each log-probability by its probability."""


def action_distribution(outputs: Tensor, mask: Tensor | None, *, is_discrete: bool) -> Any:
    """Returns a distribution over the legal classes, or a Gaussian that tanh has squashed."""
    if not is_discrete:
        loc, log_scale = outputs.chunk(2, -1)
        return TanhNormal(loc, log_scale.clamp(-5, 1).exp())
    if mask is not None:
        outputs = outputs.masked_fill(~mask.reshape(outputs.shape).bool(), _ILLEGAL)
    return Categorical(logits=outputs, validate_args=False)


class SacPolicy(NetworkPolicy):
    """A policy that draws from `action_distribution`."""

    def choose(self, outputs: Tensor, mask: Tensor | None, *, explore: bool) -> dict[str, Tensor]:
        is_discrete = bool(self.head.spec.choices)
        distribution = action_distribution(outputs, mask, is_discrete=is_discrete)
        if is_discrete:
            draw = (distribution.sample() if explore else distribution.mode)[..., None]
        else:
            draw = distribution.sample() if explore else distribution.deterministic_sample
        return {"action": self.head.action(draw)}


class Actor(TensorDictModuleBase):
    """The policy's network as TorchRL's losses take it: a module that gives a distribution."""

    def __init__(self, context: LearnerContext, *, shared: bool) -> None:
        super().__init__()
        self.network = context.network("actor", writes="outputs", shared=shared)
        self.is_discrete, self.mask_key = bool(context.action.choices), context.key("action_mask")
        self.in_keys, self.out_keys = self.network.in_keys, [context.key("draw")]
        self.dist_sample_keys, self.log_prob_keys = self.out_keys, [context.key("log_prob")]

    def get_dist(self, observations: TensorDictBase) -> Any:
        outputs, mask = self.network.outputs(observations), observations.get(self.mask_key, None)
        return action_distribution(outputs, mask, is_discrete=self.is_discrete)


@dataclass(kw_only=True)
class SacLearner(TdLearner):
    """The learner of ISAC and MASAC. Its options are documented in `Sac`."""

    temperature: float
    entropy_share: float

    def build(self) -> tuple[Policy, Any]:
        self.actor = Actor(self.context, shared=self.share_parameters)
        actor: Any = self.actor
        critics: Any = [Critic(self.context, shared=self.share_parameters) for _ in range(2)]
        options: dict[str, Any] = {
            "alpha_init": self.temperature,
            "target_entropy": 0.0,  # `losses` has a target for each row
            "loss_function": "l2",
            "reduction": "none",
            "scalar_output_mode": "exclude",
        }
        policy, keys = (
            SacPolicy(actor.network, self.head),
            {"action": "draw", "value": "soft_value"},
        )
        if self.actor.is_discrete:
            discrete = DiscreteSACLoss(actor, critics, action_space="categorical", **options)
            return policy, self.with_keys(discrete, **keys, action_value="value")
        loss = SACLoss(actor, critics, **options)
        return policy, self.with_keys(loss, **keys, state_action_value="value")

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        sac = self.networks
        value_loss = sac.qvalue_loss if self.actor.is_discrete else sac.qvalue_v2_loss
        squared_error, errors = value_loss(minibatch)
        actor_loss, drawn = sac.actor_loss(minibatch)
        entropy = -drawn["log_prob"]
        excess_entropy = entropy - self._target_entropy(minibatch)
        return {
            "loss_value": masked_mean(squared_error, weights.alive),
            "loss_actor": masked_mean(actor_loss, weights.acting),
            "loss_temperature": masked_mean(sac.log_alpha * excess_entropy, weights.acting),
            "entropy": masked_mean(entropy, weights.acting.sign()),
            "temperature": sac.log_alpha.exp(),
            "td_error": errors["td_error"],
        }

    def _target_entropy(self, minibatch: TensorDictBase) -> Tensor | float:
        """Returns a target for each row, since one for all could lie beyond what a mask leaves."""
        own, width = minibatch.get(self.context.group), self.context.action.width
        if not self.actor.is_discrete:
            return -width
        legal = own.get("action_mask", torch.ones(*own.shape, width, device=self.context.device))
        target: Tensor = self.entropy_share * legal.reshape(*own.shape, -1).float().sum(-1).log()
        return target
