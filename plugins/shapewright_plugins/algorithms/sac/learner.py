from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.distributions import Categorical
from torchrl.modules import TanhNormal

from shapewright.runtime import LossWeights, MaskedIndependent, NetworkPolicy, Policy
from shapewright.shapes.keys import NEXT
from shapewright_plugins.algorithms.off_policy.critic import Critic
from shapewright_plugins.algorithms.off_policy.learner import TdLearner, q_mean
from shapewright_plugins.algorithms.off_policy.weights import Weights, each_member, frozen, stacked

_ILLEGAL = -1e8
"""The logit of an illegal action. With minus infinity, the entropy would be NaN."""


def action_distribution(outputs: Tensor, mask: Tensor | None, *, is_discrete: bool) -> Any:
    """Returns a distribution over the legal classes, or a Gaussian that tanh has squashed."""
    if not is_discrete:
        loc, log_scale = outputs.chunk(2, -1)
        # Built from GPU tensors, it would wait for the GPU to compare its bounds with -1 and 1.
        squashed = TanhNormal(torch.zeros(0), torch.ones(0), event_dims=int(mask is None))
        squashed.update(loc, log_scale.clamp(-5, 1).exp())
        return squashed if mask is None else MaskedIndependent(squashed, mask)
    if mask is not None:
        outputs = outputs.masked_fill(~mask.reshape(outputs.shape).bool(), _ILLEGAL)
    return Categorical(logits=outputs, validate_args=False)


class SacPolicy(NetworkPolicy):
    """SAC's policy: a categorical, or for continuous actions a tanh-squashed Gaussian."""

    def choose(self, outputs: Tensor, mask: Tensor | None, *, explore: bool) -> dict[str, Tensor]:
        is_discrete = bool(self.head.spec.choices)
        distribution = action_distribution(outputs, mask, is_discrete=is_discrete)
        if is_discrete:  # the Gumbel-max trick, which unlike `sample` does not raise on NaN
            noise = outputs.new_empty(outputs.shape).exponential_() if explore else 1
            raw_action = (distribution.probs / noise).argmax(-1, keepdim=True)
        else:
            raw_action = distribution.rsample() if explore else distribution.deterministic_sample
        return {"action": self.head.action(raw_action)}


@dataclass(kw_only=True)
class SacLearner(TdLearner):
    """The learner of ISAC and MASAC. Its options are documented in `Sac`."""

    temperature: float
    entropy_share: float

    def build_policy(self) -> tuple[Policy, Weights]:
        context, shared = self.context, self.share_parameters

        def make_critics() -> Critic:
            return stacked([Critic(context, shared=shared) for _ in range(2)])

        self.actor = context.network("actor", writes="outputs", shared=shared)
        self.critics = make_critics()
        self.target_critics = self.targets.of(self.critics, make_critics)
        self.log_alpha = nn.Parameter(torch.tensor(self.temperature).log())
        self.is_discrete = bool(context.action.choices)
        networks: Weights = {
            "log_alpha": self.log_alpha,
            "actor": self.actor,
            "critics": self.critics,
            "target_critics": self.target_critics,
        }
        return SacPolicy(self.actor, self.head), networks

    def distribution(self, steps: TensorDictBase, outputs: Tensor | None = None) -> Any:
        outputs = self.actor.outputs(steps) if outputs is None else outputs
        mask = steps.get(self.context.key("action_mask"), None)
        return action_distribution(outputs, mask, is_discrete=self.is_discrete)

    def next_action(self, steps: TensorDictBase) -> Tensor:
        policy = SacPolicy(self.actor, self.head)
        outputs = self.actor.outputs(steps)
        return policy.choose(outputs, policy.action_mask(steps), explore=True)["action"]

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        outputs, minibatch = self.actor.unroll(minibatch)
        with torch.no_grad():
            after = minibatch[NEXT]
            next_policy = self.distribution(after, self.actor.step(after)[0])
            next_value, _ = self._soft_value(after, next_policy, self.target_critics)
        raw_actions = minibatch[self.context.key("raw_action")]
        if self.is_discrete:
            values = each_member(self.critics, minibatch, trains_state=True)
            values = values.take_along_dim(raw_actions[None, ..., None], -1)[..., 0]
        else:
            values = each_member(self.critics, minibatch, raw_actions, trains_state=True)
        errors = values - self.target_from(minibatch, next_value)

        with frozen(self.critics):
            policy = self.distribution(minibatch, outputs)
            policy_value, entropy = self._soft_value(minibatch, policy, self.critics)
        excess_entropy = entropy - self._target_entropy(minibatch)
        return {
            "loss_value": weights.mean_alive(errors.square().sum(0)),
            "loss_actor": weights.mean_acting(-policy_value),
            "loss_temperature": weights.mean_acting(self.log_alpha * excess_entropy),
            "entropy": weights.mean_acting(entropy, weighted=False),
            "temperature": self.log_alpha.exp(),
            "td_error": errors.detach().abs().amax(0),
            **q_mean(values.mean(0), weights),
        }

    def _soft_value(
        self, steps: TensorDictBase, policy: Any, critics: Critic
    ) -> tuple[Tensor, Tensor]:
        """Returns the soft value, min(Q1, Q2) + alpha * entropy under the policy, and the entropy.

        Both are exact for discrete actions, and estimated from one sample for continuous ones.
        """
        if self.is_discrete:
            value = (policy.probs * each_member(critics, steps).min(0).values).sum(-1)
            entropy = -(policy.probs * policy.logits).sum(-1)
        else:
            raw_actions, log_prob = policy.rsample_and_log_prob()
            value, entropy = each_member(critics, steps, raw_actions).min(0).values, -log_prob
        bonus = self.log_alpha.detach().exp() * entropy
        if (acting := steps.get(self.context.key("acting"), None)) is not None:
            bonus = bonus * acting  # an agent that waits for its turn makes no choice
        return value + bonus, entropy.detach()

    def action_sizes(self, minibatch: TensorDictBase) -> Tensor:
        """Returns each agent's number of legal discrete actions, or of continuous dimensions."""
        agents, width = minibatch.get(self.context.group), self.context.action.width
        legal = agents.get("action_mask", agents["mask"].new_ones(*agents.shape, width))
        sizes: Tensor = legal.reshape(*agents.shape, -1).float().sum(-1)
        return sizes

    def _target_entropy(self, minibatch: TensorDictBase) -> Tensor:
        """Returns the entropy that alpha is tuned to reach, for each agent at each sampled step."""
        sizes = self.action_sizes(minibatch)
        return self.entropy_share * sizes.log() if self.is_discrete else -sizes
