"""The learner of IDDPG and MADDPG, on TorchRL's loss."""

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import Tensor
from torchrl.objectives import DDPGLoss

from shapewright.runtime import Policy
from shapewright.runtime.learning.context import LossWeights
from shapewright.runtime.policies.distributions import ActionHead
from shapewright.runtime.policies.networks import GroupNetwork
from shapewright.runtime.policies.policy import NetworkPolicy
from shapewright_plugins.algorithms.means_impl import masked_mean
from shapewright_plugins.algorithms.off_policy_impl import Critic, TdLearner

_SATURATION = 1e-3


@dataclass
class DeterministicPolicy(NetworkPolicy):
    """A policy that acts on the tanh of its outputs, and explores with Gaussian noise."""

    network: GroupNetwork
    head: ActionHead
    noise: float

    def choose(self, outputs: Tensor, mask: Tensor | None, *, explore: bool) -> dict[str, Tensor]:
        draw = outputs.tanh()
        draw = draw + self.noise * torch.randn_like(draw) if explore else draw
        return {"action": self.head.action(draw)}


@dataclass(kw_only=True)
class DdpgLearner(TdLearner):
    """The learner of IDDPG and MADDPG. Its options are documented in `Ddpg`."""

    noise: float

    def build(self) -> tuple[Policy, Any]:
        context = self.context
        self.actor = context.network("actor", writes="unbounded", shared=self.share_parameters)
        squash = TensorDictModule(torch.nn.Tanh(), self.actor.out_keys, [context.key("draw")])
        critic: Any = Critic(context, shared=self.share_parameters)
        actor: Any = TensorDictSequential(self.actor, squash)
        loss = DDPGLoss(actor, critic, delay_actor=True, reduction="none")
        policy = DeterministicPolicy(self.actor, self.head, self.noise)
        return policy, self.with_keys(loss, state_action_value="value", priority="td_error")

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        squared_error, _ = self.networks.loss_value(minibatch)
        actor_loss, _ = self.networks.loss_actor(minibatch)
        # An actor that an untrained critic has driven to a bound would get no gradient back.
        actor_loss = actor_loss + _SATURATION * self.actor.outputs(minibatch).square().mean(-1)
        return {
            "loss_value": masked_mean(squared_error, weights.alive),
            "loss_actor": masked_mean(actor_loss, weights.acting),
            "td_error": squared_error.detach().sqrt(),
        }
