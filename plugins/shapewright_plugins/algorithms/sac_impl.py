"""The learner of ISAC and MASAC."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.distributions import Categorical
from torchrl.modules import TanhNormal

from shapewright.acting.distributions import MaskedIndependent
from shapewright.acting.policy import NetworkPolicy
from shapewright.learning.context import LossWeights
from shapewright.runtime import Policy
from shapewright.shapes.keys import NEXT
from shapewright_plugins.algorithms.critic_impl import Critic
from shapewright_plugins.algorithms.means_impl import MaskedMean, masked_mean
from shapewright_plugins.algorithms.off_policy_impl import TdLearner
from shapewright_plugins.algorithms.weights_impl import Weights, each_member, frozen, stacked

_ILLEGAL = -1e8
"""Not infinite, since the loss multiplies each log-probability by its probability."""
_FORMERLY_STORED = ("alpha_init", "target_entropy")
"""Constants that the first release's checkpoints hold among the weights."""


def action_distribution(outputs: Tensor, mask: Tensor | None, *, is_discrete: bool) -> Any:
    """Returns a distribution over the legal classes, or a Gaussian that tanh has squashed."""
    if not is_discrete:
        loc, log_scale = outputs.chunk(2, -1)
        # Made on a GPU, it would send its bounds there, and wait to hear that they are -1 and 1.
        squashed = TanhNormal(torch.zeros(0), torch.ones(0), event_dims=int(mask is None))
        squashed.update(loc, log_scale.clamp(-5, 1).exp())
        return squashed if mask is None else MaskedIndependent(squashed, mask)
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
            draw = distribution.rsample() if explore else distribution.deterministic_sample
        return {"action": self.head.action(draw)}


@dataclass(kw_only=True)
class SacLearner(TdLearner):
    """The learner of ISAC and MASAC. Its options are documented in `Sac`."""

    temperature: float
    entropy_share: float

    def build(self) -> tuple[Policy, Weights]:
        context, shared = self.context, self.share_parameters

        def make_critics() -> Critic:
            return stacked([Critic(context, shared=shared) for _ in range(2)])

        self.actor = context.network("actor", writes="outputs", shared=shared)
        self.critics = make_critics()
        self.target_critics = self.targets.of(self.critics, make_critics)
        self.log_alpha = nn.Parameter(torch.tensor(self.temperature, device=context.device).log())
        self.is_discrete = bool(context.action.choices)
        networks: Weights = {
            "log_alpha": self.log_alpha,
            "actor_network_params.network": self.actor,
            "qvalue_network_params": self.critics,
            "target_qvalue_network_params": self.target_critics,
        }
        return SacPolicy(self.actor, self.head), networks

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        weights = {k: v for k, v in state.get("networks", {}).items() if k not in _FORMERLY_STORED}
        super().load_state_dict({**state, "networks": weights})

    def distribution(self, steps: TensorDictBase, outputs: Tensor | None = None) -> Any:
        """Returns the policy's distribution, from the actor's `outputs` if they are at hand."""
        outputs = self.actor.outputs(steps) if outputs is None else outputs
        mask = steps.get(self.context.key("action_mask"), None)
        return action_distribution(outputs, mask, is_discrete=self.is_discrete)

    def next_action(self, steps: TensorDictBase) -> Tensor:
        return SacPolicy(self.actor, self.head).act(steps, explore=True)["action"]

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        outputs, minibatch = self.actor.unroll(minibatch)
        with torch.no_grad():
            after = minibatch[NEXT]
            next_value, _ = self._soft_value(after, self.distribution(after), self.target_critics)
        draws = minibatch[self.context.key("draw")]
        if self.is_discrete:
            values = each_member(self.critics, minibatch, trains_state=True)
            values = values.take_along_dim(draws[None, ..., None], -1)[..., 0]
        else:
            values = each_member(self.critics, minibatch, draws, trains_state=True)
        errors = values - self.target_from(minibatch, next_value)

        with frozen(self.critics):
            policy = self.distribution(minibatch, outputs)
            own_value, entropy = self._soft_value(minibatch, policy, self.critics)
        excess_entropy = entropy - self._target_entropy(minibatch)
        acting = MaskedMean(weights.acting)
        return {
            "loss_value": masked_mean(errors.square().sum(0), weights.alive),
            "loss_actor": acting(-own_value),
            "loss_temperature": acting(self.log_alpha * excess_entropy),
            "entropy": masked_mean(entropy, weights.acting.sign()),
            "temperature": self.log_alpha.exp(),
            "td_error": errors.detach().abs().amax(0),
        }

    def _soft_value(
        self, steps: TensorDictBase, policy: Any, critics: Critic
    ) -> tuple[Tensor, Tensor]:
        """Returns the policy's value by the lesser critic, with its entropy bonus, and its entropy.

        Both are exact over classes, and from one draw over numbers.
        """
        if self.is_discrete:
            value = (policy.probs * each_member(critics, steps).min(0).values).sum(-1)
            entropy = -(policy.probs * policy.logits).sum(-1)
        else:
            draws, log_prob = policy.rsample_and_log_prob()
            value, entropy = each_member(critics, steps, draws).min(0).values, -log_prob
        bonus = self.log_alpha.detach().exp() * entropy
        if (acting := steps.get(self.context.key("acting"), None)) is not None:
            bonus = bonus * acting  # an agent that waits for its turn makes no choice
        return value + bonus, entropy.detach()

    def action_sizes(self, minibatch: TensorDictBase) -> Tensor:
        """Returns how many legal classes, or how many numbers, each agent's action has."""
        own, width = minibatch.get(self.context.group), self.context.action.width
        legal = own.get("action_mask", torch.ones(*own.shape, width, device=self.context.device))
        sizes: Tensor = legal.reshape(*own.shape, -1).float().sum(-1)
        return sizes

    def _target_entropy(self, minibatch: TensorDictBase) -> Tensor:
        """Returns a target for each row, since one for all could lie beyond what a mask leaves."""
        sizes = self.action_sizes(minibatch)
        return self.entropy_share * sizes.log() if self.is_discrete else -sizes
