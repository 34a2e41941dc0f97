"""The returns of the episodes that end in each batch."""

import torch
from tensordict import TensorDictBase

from shapewright.shapes.keys import NEXT


class Returns:
    """Sums one group's rewards over episodes, which may span batches."""

    def __init__(self, group: str, envs: int, agents: int) -> None:
        self._group = group
        self._sums = torch.zeros(envs, agents, dtype=torch.float64)
        self._has_played = torch.zeros(envs, agents, dtype=torch.bool)

    def of(self, batch: TensorDictBase) -> float | None:
        """The mean over the agents that took part in the episodes that ended, if any did."""
        alive = batch.get((self._group, "mask")).cpu()
        rewards = batch.get((NEXT, self._group, "reward"))[..., 0].cpu() * alive
        done = batch.get((NEXT, "done"))[..., 0].cpu()
        finished = []
        start = 0
        for stop in [*(done.any(0).nonzero()[:, 0] + 1).tolist(), done.shape[1]]:
            self._sums += rewards[:, start:stop].sum(1, dtype=torch.float64)
            self._has_played |= alive[:, start:stop].any(1)
            ended = done[:, start:stop].any(1)
            finished.append(self._sums[ended][self._has_played[ended]])
            self._sums[ended] = 0
            self._has_played[ended] = False
            start = stop
        returns = torch.cat(finished)
        return returns.mean().item() if len(returns) else None
