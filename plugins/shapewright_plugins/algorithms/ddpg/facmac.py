"""FACMAC (Peng et al. 2021): DDPG whose agents' critics are mixed into one value for the team."""

from dataclasses import dataclass

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.runtime import LossWeights, Policy, without_padding
from shapewright.shapes.keys import NEXT
from shapewright_plugins.algorithms.ddpg.learner import DdpgLearner
from shapewright_plugins.algorithms.mixing.layers import Mixer
from shapewright_plugins.algorithms.mixing.learner import TeamTdLearner
from shapewright_plugins.algorithms.off_policy.weights import Weights, frozen


@dataclass(kw_only=True)
class FacmacLearner(TeamTdLearner, DdpgLearner):
    """The learner of FACMAC. Its options are documented in `Facmac`."""

    action_penalty: float

    def build_policy(self) -> tuple[Policy, Weights]:
        policy, networks = super().build_policy()
        self.build_mixers()
        return policy, {**networks, "mixer": self.mixer, "target_mixer": self.target_mixer}

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        outputs, minibatch = self.actor.unroll(minibatch)
        with torch.no_grad():
            next_outputs, after = self.target_actor.unroll(minibatch[NEXT])
            next_values = self.target_critic(after, next_outputs.tanh())
            next_value = _mixed(self.target_mixer, next_values, after)
        replayed = minibatch[self.context.key("raw_action")]
        value = _mixed(self.mixer, self.critic(minibatch, replayed, trains_state=True), minibatch)

        # All agents take their current actions, and the gradient reaches them through the mixer.
        actions = outputs.tanh()
        with frozen(self.critic), frozen(self.mixer):
            policy_value = _mixed(self.mixer, self.critic(minibatch, actions), minibatch)
        used = without_padding(actions, minibatch.get(self.context.key("action_mask"), None))
        penalty = self.action_penalty * weights.mean_acting(used.square().mean(-1))
        actor_loss = penalty - weights.mean_team(policy_value)
        return self.value_loss(minibatch, value, next_value, weights) | {"loss_actor": actor_loss}


def _mixed(mixer: Mixer, values: Tensor, steps: TensorDictBase) -> Tensor:
    """Mixes the critics' `[..., agent]` values, each as the Q-value of an only action."""
    mixed: Tensor = mixer(values[..., None], torch.zeros_like(values, dtype=torch.int64), steps)
    return mixed
