"""One group's view of a collected batch, from which an on-policy learner computes advantages."""

from collections.abc import Callable, Iterator

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.learning.context import LearnerContext
from shapewright.learning.means import has_next_value
from shapewright.shapes.keys import NEXT

_ROWS_AT_ONCE = 2048
_OUTCOMES = ("reward", "done", "terminated", "acting")


class Trajectories:
    """A group's part of an `[env, time]` batch, preprocessed and on the networks' device."""

    def __init__(self, context: LearnerContext, batch: TensorDictBase) -> None:
        self._context, self._batch = context, batch
        keys = [key for key in _OUTCOMES if key in batch[NEXT, context.group]]
        chunks = [c[context.group].select(*keys) for c in self._chunks(batch[NEXT].reshape(-1))]
        self.outcomes = {
            k: torch.cat([c[k] for c in chunks]).unflatten(0, batch.shape) for k in keys
        }
        """The results of each step, by name: `reward`, `done`, `terminated`, any next `acting`."""
        self.alive, self.acting = (w.to(context.device) > 0 for w in context.loss_weights(batch))
        """`[env, time, agent]` masks before each step: who is alive, and whose turn it is."""
        self.ends: Tensor = batch[NEXT, "done"].to(context.device)
        """`[env, time, 1]`: whether the env's episode ends with the step."""

    def values(self, critic: Callable[[TensorDictBase], Tensor]) -> tuple[Tensor, Tensor]:
        """Returns a critic's `[env, time, agent, 1]` values of each state, and of the next."""
        group, batch, frames = self._context.group, self._batch, self._batch.reshape(-1)
        before = torch.cat(list(map(critic, self._chunks(frames.exclude(NEXT)))))
        before = before.unflatten(0, batch.shape)
        is_last = batch[NEXT, "done"][..., 0] | batch[NEXT, group, "truncated"].flatten(2).any(2)
        is_last[:, -1] = True
        last = frames[is_last.flatten()]
        last[NEXT, group].set("mask", has_next_value(last[group], last[NEXT, group]))
        after = before.roll(-1, 1)
        after[is_last] = torch.cat(list(map(critic, self._chunks(last[NEXT]))))
        return before, after

    def beside_batch(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Moves results from the networks' device to the device of the collected batch."""
        return {name: tensor.to(self._batch.device or "cpu") for name, tensor in tensors.items()}

    def _chunks(self, frames: TensorDictBase) -> Iterator[TensorDictBase]:
        rows = max(1, _ROWS_AT_ONCE // self._context.agents)
        return map(self._context.preprocess, frames.split(rows) if len(frames) > rows else [frames])
