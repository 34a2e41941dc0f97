from dataclasses import dataclass
from functools import partial

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.runtime import (
    ActionHead,
    GroupNetwork,
    LossWeights,
    NetworkPolicy,
    Policy,
    without_padding,
)
from shapewright.shapes.keys import NEXT
from shapewright_plugins.algorithms.off_policy.critic import Critic
from shapewright_plugins.algorithms.off_policy.learner import TdLearner, q_mean
from shapewright_plugins.algorithms.off_policy.weights import Weights, frozen

_SATURATION = 1e-3


@dataclass
class DeterministicPolicy(NetworkPolicy):
    """A policy that acts on the tanh of its outputs, and explores with Gaussian noise."""

    is_stochastic = False

    network: GroupNetwork
    head: ActionHead
    noise: float

    def choose(self, outputs: Tensor, mask: Tensor | None, *, explore: bool) -> dict[str, Tensor]:
        raw_action = outputs.tanh()
        raw_action = (
            raw_action + self.noise * torch.randn_like(raw_action) if explore else raw_action
        )
        return {"action": self.head.action(without_padding(raw_action, mask))}


@dataclass(kw_only=True)
class DdpgLearner(TdLearner):
    """The learner of IDDPG and MADDPG. Its options are documented in `Ddpg`."""

    noise: float
    teammate_actions: str = "replayed"

    def build_policy(self) -> tuple[Policy, Weights]:
        shared = self.share_parameters
        make_actor = partial(self.context.network, "actor", writes="unbounded", shared=shared)
        make_critic = partial(Critic, self.context, shared=shared)
        self.actor, self.critic = make_actor(), make_critic()
        self.target_actor = self.targets.of(self.actor, make_actor)
        self.target_critic = self.targets.of(self.critic, make_critic)
        networks = {"actor": self.actor, "critic": self.critic}
        networks |= {"target_actor": self.target_actor, "target_critic": self.target_critic}
        return DeterministicPolicy(self.actor, self.head, self.noise), networks

    def next_action(self, steps: TensorDictBase) -> Tensor:
        return self.head.action(self.target_actor.outputs(steps).tanh())

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        outputs, minibatch = self.actor.unroll(minibatch)
        with torch.no_grad():
            next_outputs, after = self.target_actor.unroll(minibatch[NEXT])
            next_value = self.target_critic(after, next_outputs.tanh())
        replayed = minibatch[self.context.key("raw_action")]
        value = self.critic(minibatch, replayed, trains_state=True)
        squared_error = (value - self.target_from(minibatch, next_value)).square()

        teammates = replayed if self.teammate_actions == "replayed" else None
        with frozen(self.critic):
            policy_value = self.critic(minibatch, outputs.tanh(), teammates=teammates)
        # An actor that an untrained critic has driven to a bound would get no gradient back.
        used = without_padding(outputs, minibatch.get(self.context.key("action_mask"), None))
        actor_loss = _SATURATION * used.square().mean(-1) - policy_value
        return {
            "loss_value": weights.mean_alive(squared_error),
            "loss_actor": weights.mean_acting(actor_loss),
            "td_error": squared_error.detach().sqrt(),
            **q_mean(value, weights),
        }
