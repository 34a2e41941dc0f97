"""ISAC and MASAC on TorchRL's losses."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torch.distributions import Categorical
from torchrl.modules import TanhNormal
from torchrl.objectives import DiscreteSACLoss, SACLoss

from shapewright.runtime import LearnerContext
from shapewright_plugins.algorithms.means_impl import mean
from shapewright_plugins.algorithms.replayed_impl import Critic, ReplayLearner, Weights

_ILLEGAL = -1e8
"""Not infinite, since the loss multiplies each log-probability by its probability."""


class Actor(TensorDictModuleBase):
    def __init__(self, setup: LearnerContext, *, shared: bool) -> None:
        super().__init__()
        self.network = setup.network("actor", writes="outputs", shared=shared)
        self.is_discrete, self.mask_key = bool(setup.action.choices), setup.key("action_mask")
        self.in_keys, self.out_keys = self.network.in_keys, [setup.key("draw")]
        # The loss asks a probabilistic module for these.
        self.dist_sample_keys, self.log_prob_keys = self.out_keys, [setup.key("log_prob")]

    def get_dist(self, seen: TensorDictBase) -> Any:
        return self.given(self.network.outputs(seen), seen)

    def given(self, outputs: Tensor, seen: TensorDictBase) -> Any:
        if not self.is_discrete:
            loc, log_scale = outputs.chunk(2, -1)
            return TanhNormal(loc, log_scale.clamp(-5, 1).exp())
        if (mask := seen.get(self.mask_key, None)) is not None:
            outputs = outputs.masked_fill(~mask.reshape(outputs.shape).bool(), _ILLEGAL)
        return Categorical(logits=outputs, validate_args=False)


@dataclass(kw_only=True)
class SacLearner(ReplayLearner):
    """The options are documented in `Sac`."""

    temperature: float
    entropy_share: float

    def build(self) -> Any:
        self.actor = Actor(self.setup, shared=self.share_parameters)
        actor: Any = self.actor
        critics: Any = [Critic(self.setup, shared=self.share_parameters) for _ in range(2)]
        options: dict[str, Any] = {
            "alpha_init": self.temperature,
            "target_entropy": 0.0,  # `losses` has a target for each row
            "loss_function": "l2",
            "reduction": "none",
            "scalar_output_mode": "exclude",
        }
        if not self.actor.is_discrete:
            loss = SACLoss(actor, critics, **options)
            return self.wired(loss, action="draw", state_action_value="value", value="soft_value")
        discrete = DiscreteSACLoss(actor, critics, action_space="categorical", **options)
        return self.wired(discrete, action="draw", action_value="value", value="soft_value")

    def draw(self, seen: TensorDictBase, *, explore: bool) -> tuple[Tensor, Mapping[str, Tensor]]:
        policy = self.actor.given(self.actor.network.step(seen)[0], seen)
        if self.actor.is_discrete:
            return (policy.sample() if explore else policy.mode)[..., None], {}
        return (policy.sample() if explore else policy.deterministic_sample), {}

    def losses(self, sample: TensorDictBase, weights: Weights) -> dict[str, Tensor]:
        value_loss = self.loss.qvalue_loss if self.actor.is_discrete else self.loss.qvalue_v2_loss
        squares, errors = value_loss(sample)
        climbs, found = self.loss.actor_loss(sample)
        lack = found["log_prob"] + self._target_entropy(sample)
        return {
            "loss_value": mean(squares, weights.alive),
            "loss_actor": mean(climbs, weights.acting),
            "loss_temperature": mean(-self.loss.log_alpha * lack, weights.acting),
            "entropy": mean(-found["log_prob"], weights.acting.sign()),
            "temperature": self.loss.log_alpha.exp(),
            "td_error": errors["td_error"],
        }

    def _target_entropy(self, sample: TensorDictBase) -> Tensor | float:
        """One target for all rows could lie beyond what a mask leaves, and heat up for ever."""
        own, width = sample.get(self.setup.group), self.setup.action.width
        if not self.actor.is_discrete:
            return -width
        legal = own.get("action_mask", torch.ones(*own.shape, width, device=self.setup.device))
        target: Tensor = self.entropy_share * legal.reshape(*own.shape, -1).float().sum(-1).log()
        return target
