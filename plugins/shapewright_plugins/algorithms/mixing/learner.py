"""The TD loss of a team's value, which the off-policy learners with a mixer share."""

from functools import partial

from tensordict import TensorDictBase
from torch import Tensor

from shapewright.runtime import LossWeights
from shapewright.shapes.keys import NEXT
from shapewright_plugins.algorithms.mixing.layers import Mixer
from shapewright_plugins.algorithms.off_policy.learner import TdLearner, q_mean


def team_reward(rewards: Tensor) -> Tensor:
    """Returns the mean of `[..., agent]` rewards. Dead agents count, so a death cannot raise it."""
    return rewards.mean(-1)


class TeamTdLearner(TdLearner):
    """A learner that fits the mixed value of a group to the group's mean reward."""

    def build_mixers(self) -> None:
        self.mixer = Mixer(self.context)
        self.target_mixer = self.targets.of(self.mixer, partial(Mixer, self.context))

    def rewards(self, minibatch: TensorDictBase) -> tuple[Tensor, Tensor, Tensor]:
        reward, steps, alive = super().rewards(minibatch)
        return team_reward(reward), steps.amax(-1), alive.any(-1)

    def value_loss(
        self, minibatch: TensorDictBase, value: Tensor, next_value: Tensor, weights: LossWeights
    ) -> dict[str, Tensor]:
        """Returns the team's squared TD error as a loss, and its TD error for each agent."""
        all_terminated = ~minibatch[NEXT, self.context.group, "mask"].any(-1)
        error = value - self.target_from(minibatch, next_value, all_terminated)
        return {
            "loss_value": weights.mean_team(error.square()),
            "td_error": error.detach().abs()[..., None].expand_as(weights.alive),
            **q_mean(value[..., None].expand_as(weights.alive), weights),
        }
