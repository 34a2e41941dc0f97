"""Behaviour cloning."""

from collections.abc import Mapping
from typing import Any

from tensordict import TensorDictBase
from torch import Tensor
from torch.distributions import Distribution

from shapewright_plugins.algorithms.means_impl import mean
from shapewright_plugins.algorithms.replayed_impl import StepwiseLearner, Weights


class BcLearner(StepwiseLearner):
    def build(self) -> Any:
        self.actor = self.setup.network("actor", writes="outputs", shared=self.share_parameters)
        return self.actor

    def policy(self, seen: TensorDictBase) -> Distribution:
        mask = seen.get(self.setup.key("action_mask"), None)
        return self.head.distribution(self.actor.outputs(seen), mask)

    def surprise(self, sample: TensorDictBase, policy: Distribution) -> Tensor:
        """Minus the log-probability of each action that was taken."""
        return -policy.log_prob(self.head.draw_of(sample.get(self.setup.key("action"))))

    def draw(self, seen: TensorDictBase, *, explore: bool) -> tuple[Tensor, Mapping[str, Tensor]]:
        outputs, mask = self.actor.step(seen)[0], seen.get(self.setup.key("action_mask"), None)
        if explore:
            return self.head.distribution(outputs, mask).sample(), {}
        return self.head.likeliest(outputs, mask), {}

    def losses(self, sample: TensorDictBase, weights: Weights) -> dict[str, Tensor]:
        surprise = self.surprise(sample, self.policy(sample))
        errors = surprise.detach().abs() * (weights.acting > 0)
        return {"loss_actor": mean(surprise, weights.acting), "td_error": errors}
