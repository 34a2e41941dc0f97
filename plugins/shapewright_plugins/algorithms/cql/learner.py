"""The learners of CQL, which add a penalty to the loss of Q-learning or of SAC."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import log

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.runtime import BatchSampler, LossWeights
from shapewright_plugins.algorithms.off_policy.weights import each_member
from shapewright_plugins.algorithms.q_learning.learner import QLearner, legal_values, values_of
from shapewright_plugins.algorithms.sac.learner import SacLearner


def discrete_penalty(values: Tensor, taken: Tensor, mask: Tensor | None) -> Tensor:
    """Returns CQL's penalty: logsumexp of the legal Q-values, minus that of action `taken`."""
    return legal_values(values, mask).logsumexp(-1) - values_of(values, taken)


def sampled_penalty(values: Tensor, log_densities: Tensor, taken_value: Tensor) -> Tensor:
    """Estimates CQL's penalty from sampled actions' `[sample, ...]` Q-values and log-densities."""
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
        agents, values = minibatch.get(self.context.group), self.q.outputs(minibatch)
        penalty = discrete_penalty(values, agents["raw_action"], agents.get("action_mask", None))
        loss = self.conservatism * weights.mean_acting(penalty)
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
            sampled = distribution.sample((self.samples,))
            log_probs = distribution.log_prob(sampled)
            uniform = -self.action_sizes(minibatch).expand_as(log_probs) * log(2)
            log_densities = torch.cat([log_probs, uniform])
            taken = minibatch[self.context.key("raw_action")]
            raw_actions = torch.cat([taken[None], sampled, torch.rand_like(sampled) * 2 - 1])
        values = each_member(
            self.critics, minibatch.expand(len(raw_actions), *minibatch.shape), raw_actions
        )
        penalties = [sampled_penalty(q[1:], log_densities, q[0]) for q in values]
        penalty = torch.stack(penalties).sum(0)
        loss = self.conservatism * weights.mean_acting(penalty)
        return super().losses(minibatch, weights) | {"loss_conservative": loss}
