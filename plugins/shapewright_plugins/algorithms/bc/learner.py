from tensordict import TensorDictBase
from torch import Tensor
from torch.distributions import Distribution

from shapewright.runtime import LossWeights, Policy, StochasticPolicy
from shapewright_plugins.algorithms.off_policy.learner import OffPolicyLearner
from shapewright_plugins.algorithms.off_policy.weights import Weights


class BcLearner(OffPolicyLearner):
    """A learner that maximises the likelihood of the dataset's actions."""

    def build_policy(self) -> tuple[Policy, Weights]:
        network = self.context.network("actor", writes="outputs", shared=self.share_parameters)
        self.actor = StochasticPolicy(network, self.head)
        return self.actor, {"actor": network}

    def log_likelihood(self, minibatch: TensorDictBase, distribution: Distribution) -> Tensor:
        return distribution.log_prob(self.head.to_raw(minibatch.get(self.context.key("action"))))

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        log_likelihood = self.log_likelihood(minibatch, self.actor.distribution(minibatch))
        return {
            "loss_actor": weights.mean_acting(-log_likelihood),
            "td_error": log_likelihood.detach().abs() * (weights.acting > 0),
        }
