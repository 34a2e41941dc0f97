"""Conservative Q-learning (Kumar et al. 2020), as a penalty on the online learners.

TorchRL's CQL losses know nothing of action masks or dead agents.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import log

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.runtime import BatchSampler
from shapewright_plugins.algorithms.means_impl import mean
from shapewright_plugins.algorithms.q_learning_impl import QLearner
from shapewright_plugins.algorithms.replayed_impl import Weights
from shapewright_plugins.algorithms.sac_impl import SacLearner


@dataclass(kw_only=True)
class DiscreteCql(QLearner):
    weight: float
    mixer: str = "none"
    final_epsilon: float = 0
    exploring: float = 0

    def learn(self, feed: BatchSampler) -> Mapping[str, float]:
        return {name: value for name, value in super().learn(feed).items() if name != "epsilon"}

    def losses(self, sample: TensorDictBase, weights: Weights) -> dict[str, Tensor]:
        values = self.values.network.outputs(sample)
        taken = values.gather(-1, sample.get(self.setup.key("draw"))[..., None])[..., 0]
        excess = self.values.legal(values, sample).logsumexp(-1) - taken
        penalty = self.weight * mean(excess, weights.acting)
        return super().losses(sample, weights) | {"loss_conservative": penalty}


@dataclass(kw_only=True)
class ContinuousCql(SacLearner):
    weight: float
    samples: int
    temperature: float = 0.1
    entropy_share: float = 0

    def losses(self, sample: TensorDictBase, weights: Weights) -> dict[str, Tensor]:
        """The soft maximum over actions is estimated by importance sampling."""
        critic, key = self.loss.qvalue_network, self.setup.key("draw")
        with torch.no_grad():
            policy = self.actor.get_dist(sample)
            own = policy.sample((self.samples,))
            chances = policy.log_prob(own)
            uniform = torch.full_like(chances, -self.setup.action.width * log(2))
            draws = torch.cat([sample.get(key)[None], own, torch.rand_like(own) * 2 - 1])
        tried = sample.select(*critic.in_keys).expand(len(draws), *sample.shape).set(key, draws)
        excess = torch.zeros_like(weights.acting)
        for parameters in self.loss.qvalue_network_params.unbind(0):
            with parameters.to_module(critic):
                values = critic.network.outputs(tried)[..., 0]
            soft = (values[1:] - torch.cat([chances, uniform])).logsumexp(0)
            excess = excess + soft - log(2 * self.samples) - values[0]
        penalty = self.weight * mean(excess, weights.acting)
        return super().losses(sample, weights) | {"loss_conservative": penalty}
