"""The base class of the built-in learners, which separates an update from its side effects."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.backend.collectives import world_size
from shapewright.learning.context import LearnerContext
from shapewright.learning.learner import Learner
from shapewright.learning.means import LossWeights
from shapewright.learning.optimiser import STEPPED, Optimiser


class GradientLearner(Learner):
    """A learner that takes one optimiser step on each minibatch.

    `losses` and `gradient_step` are functions of tensors. They neither branch on a tensor's value
    nor read a Python value that changes, so they can be traced into one graph.
    """

    context: LearnerContext
    optimiser: Optimiser
    skips_dead_minibatches = False
    """If True, a minibatch with no living agent causes no optimiser step, not even by momentum."""

    @abstractmethod
    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        """Returns scalars by name. Those called `loss_*` are minimised, and all are logged."""

    def loss_weights(self, minibatch: TensorDictBase) -> LossWeights:
        return self.context.loss_weights(minibatch)

    def gradient_step(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        """Takes one gradient step. Returns the detached losses and the optimiser's step report."""
        losses = self.losses(minibatch, weights)
        self.context.require_numbers(losses, but=["td_error"])
        only_if = weights.alive.any() if self.skips_dead_minibatches else None
        report = self.optimiser.descend(losses, only_if=only_if)
        return {name: tensor.detach() for name, tensor in losses.items()} | report

    def update(self, minibatch: TensorDictBase) -> dict[str, Tensor]:
        """Takes one gradient step on `losses`, and returns them. Raises a Fault on NaN."""
        weights = self.loss_weights(minibatch)
        is_known_now = world_size() == 1 and weights.alive.is_cpu
        if self.skips_dead_minibatches and is_known_now and not weights.alive.any():
            return {}
        if self.context.learning.learner is None:  # a user's loss need not be a sum of means
            weights = weights.with_denominators()
        return self.optimiser.checked(self.gradient_step(minibatch, weights))

    def metrics(self, updates: Sequence[Mapping[str, Tensor]]) -> dict[str, float]:
        """Averages each metric over the updates that stepped. Adds any scheduled learning rate."""
        updates, values = [update for update in updates if update], defaultdict(list)
        stepped = torch.stack([update[STEPPED] for update in updates]).tolist() if updates else []
        for update, has_stepped in zip(updates, stepped, strict=True):
            for name, tensor in update.items():
                if has_stepped and name != STEPPED:
                    values[name].append(tensor)
        means = [torch.stack(tensors).float().mean() for tensors in values.values()]
        numbers = torch.stack(means).tolist() if means else []
        return dict(zip(values, numbers, strict=True)) | self.optimiser.metrics()
