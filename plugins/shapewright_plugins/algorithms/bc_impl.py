"""The learner of behaviour cloning."""

from tensordict import TensorDictBase
from torch import Tensor
from torch.distributions import Distribution

from shapewright.acting.policy import StochasticPolicy
from shapewright.learning.context import LossWeights
from shapewright.runtime import Policy
from shapewright_plugins.algorithms.means_impl import masked_mean
from shapewright_plugins.algorithms.off_policy_impl import OffPolicyLearner
from shapewright_plugins.algorithms.weights_impl import Weights


class BcLearner(OffPolicyLearner):
    """A learner that makes the dataset's actions likely."""

    def build(self) -> tuple[Policy, Weights]:
        network = self.context.network("actor", writes="outputs", shared=self.share_parameters)
        self.actor = StochasticPolicy(network, self.head)
        return self.actor, {"copies": network.copies}

    def log_likelihood(self, minibatch: TensorDictBase, distribution: Distribution) -> Tensor:
        """Returns the log-probability of each action that was taken."""
        return distribution.log_prob(self.head.draw_of(minibatch.get(self.context.key("action"))))

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        log_likelihood = self.log_likelihood(minibatch, self.actor.distribution(minibatch))
        return {
            "loss_actor": masked_mean(-log_likelihood, weights.acting),
            "td_error": log_likelihood.detach().abs() * (weights.acting > 0),
        }
