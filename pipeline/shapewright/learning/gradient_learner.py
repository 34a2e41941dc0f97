"""The base class of the built-in learners, which separates an update from its side effects."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.backend.graphs.calls import is_tracing
from shapewright.backend.graphs.compiler import Job
from shapewright.learning.context import LearnerContext
from shapewright.learning.learner import Learner
from shapewright.learning.means import LossWeights
from shapewright.learning.optimiser import STEPPED, Optimiser
from shapewright.learning.sampler import LazyMinibatch

_FEWEST_UPDATES = 5_000
"""`compile: auto` compiles the update of a run that has at least this many."""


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
        if not is_tracing():
            self.context.require_numbers(losses, but=["td_error"])
        only_if = weights.alive.any() if self.skips_dead_minibatches else None
        report = self.optimiser.descend(losses, only_if=only_if)
        return {name: tensor.detach() for name, tensor in losses.items()} | report

    def update(self, minibatch: TensorDictBase) -> dict[str, Tensor]:
        """Runs `gradient_step`, as a graph if the run compiles. Raises a Fault on NaN."""
        return self.optimiser.checked(self._step(minibatch))

    def update_lazily(self, minibatch: TensorDictBase | LazyMinibatch) -> dict[str, Tensor]:
        """Works like `update`, but one graph also reads the minibatch from the buffer."""
        if isinstance(minibatch, TensorDictBase):
            return self.update(minibatch)
        rows, read = minibatch
        if type(self).update is not GradientLearner.update:
            return self.update(read(rows))
        # If the reading cannot be traced, `_step` still gets a graph of its own.
        job = Job(self.update_name, "algorithm", _FEWEST_UPDATES, is_optional=True)
        results = self.context.compiler.run(job, lambda rows: self._step(read(rows)), rows)
        return self.optimiser.checked(results)

    @property
    def update_name(self) -> str:
        """Names the update in messages. Updates with different names get separate graphs."""
        return f"the update of `{self.context.group}`"

    def _step(self, minibatch: TensorDictBase) -> dict[str, Tensor]:
        job = Job(self.update_name, "algorithm", _FEWEST_UPDATES)
        return self.context.compiler.run(job, self._weighted_step, minibatch)

    def _weighted_step(self, minibatch: TensorDictBase) -> dict[str, Tensor]:
        weights = self.loss_weights(minibatch)
        if self.context.learning.learner is None:  # a user's loss need not be a sum of means
            weights = weights.with_denominators()
        return self.gradient_step(minibatch, weights)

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
