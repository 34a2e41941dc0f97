"""Episode statistics: one accumulator for training and evaluation."""

from typing import NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.plan import Plan
from shapewright.shapes.keys import NEXT


class Episodes(NamedTuple):
    """Finished episodes of one group. Each tensor is `[episode, agent]`."""

    returns: Tensor
    """NaN for an agent that took no part."""
    lengths: Tensor
    """The steps for which an agent was alive."""

    def metrics(self, prefix: str) -> dict[str, float]:
        """Returns means over the agents that took part, or nothing if none did."""
        return {f"{prefix}/return": self.returns.nanmean().item()} if self.lengths.any() else {}


class EpisodeStatistics:
    """Sums one group's steps over the episode in each env, which may span batches."""

    def __init__(self, plan: Plan, group: str) -> None:
        self._group, shape = group, plan.specs("env")[f"{group}.mask"].shape
        self._returns = torch.zeros(shape, dtype=torch.float64)
        self._lengths = torch.zeros(shape, dtype=torch.int64)

    def add_batch(self, batch: TensorDictBase) -> Episodes:
        """Adds `[env, time]` steps. Returns the episodes that end in them."""
        rewards, alive = self._rewards_and_mask(batch)
        done = batch.get((NEXT, "done"))[..., 0].cpu()
        finished, start = [], 0
        for stop in [*(done.any(0).nonzero()[:, 0] + 1).tolist(), done.shape[1]]:
            self._add(rewards[:, start:stop], alive[:, start:stop])
            finished.append(self.finish(done[:, start:stop].any(1)))
            start = stop
        return joined(finished)

    def add_step(self, step: TensorDictBase, envs: Tensor) -> None:
        """Adds one step of the envs that are flagged."""
        rewards, alive = self._rewards_and_mask(step)
        self._add(rewards[:, None], (alive & envs[:, None])[:, None])

    def finish(self, envs: Tensor | slice) -> Episodes:
        """Returns the episodes of these envs as they stand, and begins new ones."""
        lengths = self._lengths[envs].clone()
        episodes = Episodes(self._returns[envs].masked_fill(lengths == 0, torch.nan), lengths)
        self._returns[envs], self._lengths[envs] = 0, 0
        return episodes

    def _rewards_and_mask(self, steps: TensorDictBase) -> tuple[Tensor, Tensor]:
        rewards = steps.get((NEXT, self._group, "reward"))[..., 0]
        return rewards.cpu(), steps.get((self._group, "mask")).cpu()

    def _add(self, rewards: Tensor, alive: Tensor) -> None:
        self._returns += (rewards * alive).sum(1, dtype=torch.float64)
        self._lengths += alive.sum(1)


def joined(parts: list[Episodes], count: int | None = None) -> Episodes:
    """Returns the parts as one, or their first `count` episodes."""
    return Episodes(*(torch.cat(tensors)[:count] for tensors in zip(*parts, strict=True)))
