"""Conservative Q-learning (Kumar et al. 2020), as a penalty on the online learners."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import log

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.learning.context import LossWeights
from shapewright.runtime import BatchSampler
from shapewright_plugins.algorithms.means_impl import masked_mean
from shapewright_plugins.algorithms.q_learning_impl import QLearner, legal_values
from shapewright_plugins.algorithms.sac_impl import SacLearner
from shapewright_plugins.algorithms.weights_impl import each_member


def discrete_penalty(values: Tensor, taken: Tensor, mask: Tensor | None) -> Tensor:
    """Returns how far the soft maximum of the legal values exceeds that of the action taken."""
    return legal_values(values, mask).logsumexp(-1) - values.gather(-1, taken[..., None])[..., 0]


def sampled_penalty(values: Tensor, log_densities: Tensor, taken_value: Tensor) -> Tensor:
    """Returns the same by importance sampling, from `[sample, ...]` values of drawn actions."""
    return (values - log_densities).logsumexp(0) - log(len(values)) - taken_value


@dataclass(kw_only=True)
class DiscreteCql(QLearner):
    """Double Q-learning with the conservative penalty. Its options are documented in `Cql`."""

    conservatism: float
    final_epsilon: float = 0
    exploring: float = 0

    def learn(self, sampler: BatchSampler) -> Mapping[str, float]:
        return {name: value for name, value in super().learn(sampler).items() if name != "epsilon"}

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        own, values = minibatch.get(self.context.group), self.q.outputs(minibatch)
        penalty = discrete_penalty(values, own["draw"], own.get("action_mask", None))
        loss = self.conservatism * masked_mean(penalty, weights.acting)
        return super().losses(minibatch, weights) | {"loss_conservative": loss}


@dataclass(kw_only=True)
class ContinuousCql(SacLearner):
    """SAC with the conservative penalty on both critics. Its options are documented in `Cql`."""

    conservatism: float
    samples: int
    temperature: float = 0.1
    entropy_share: float = 0

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        with torch.no_grad():
            distribution = self.distribution(minibatch)
            own = distribution.sample((self.samples,))
            log_probs = distribution.log_prob(own)
            uniform = -self.action_sizes(minibatch).expand_as(log_probs) * log(2)
            log_densities = torch.cat([log_probs, uniform])
            taken = minibatch[self.context.key("draw")]
            draws = torch.cat([taken[None], own, torch.rand_like(own) * 2 - 1])
        values = each_member(self.critics, minibatch.expand(len(draws), *minibatch.shape), draws)
        penalties = [sampled_penalty(each[1:], log_densities, each[0]) for each in values]
        penalty = torch.stack(penalties).sum(0)
        loss = self.conservatism * masked_mean(penalty, weights.acting)
        return super().losses(minibatch, weights) | {"loss_conservative": loss}
