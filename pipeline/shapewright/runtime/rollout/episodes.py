"""Episode statistics: one accumulator for training and evaluation."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from shapewright.runtime.tensors import Values, as_numpy, quick_view
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.simulation.values import Array


class Episodes(NamedTuple):
    """Finished episodes of one group."""

    returns: Tensor
    """`[episode, agent]`, and NaN for an agent that took no part."""
    lengths: Tensor
    """`[episode, agent]`: the steps for which an agent was alive."""
    envs: Tensor
    """`[episode]`: the env that each was played in."""

    def at(self, index: Tensor | slice) -> "Episodes":
        return Episodes(*(tensor[index] for tensor in self))

    def metrics(self, prefix: str) -> dict[str, float]:
        """Returns means over the agents that took part, or nothing if none did."""
        if not (took_part := ~self.returns.isnan()).any():
            return {}
        return {
            f"{prefix}/return": self.returns.nanmean().item(),
            f"{prefix}/episode_length": self.lengths[took_part].double().mean().item(),
        }


class EpisodeStatistics:
    """Sums each env's steps from one reset to the next, as the env gives them.

    So returns are in the env's own units, whatever the transforms make of its rewards.
    """

    def __init__(self, specs: Specs, device: torch.device | None = None) -> None:
        def zeros(group: str) -> Any:
            shape = specs[f"{group}.mask"].shape
            return quick_view(torch.zeros(shape, dtype=torch.float64, device=device))

        self._sums = {group: (zeros(group), zeros(group)) for group in agent_axes(specs)}
        self._finished: dict[str, list[tuple[Any, ...]]] = {group: [] for group in self._sums}

    def add_step(self, before: Values, after: Values) -> None:
        """Adds a step, from the env's keys before and after it. An absent agent may be paid too."""
        for group, (returns, lengths) in self._sums.items():
            returns += after[f"{group}.reward"][..., 0]
            lengths += before[f"{group}.mask"]

    def finish(self, envs: Array) -> None:
        """Ends the episodes of the envs with these numbers as they stand, and begins new ones."""
        for group, (returns, lengths) in self._sums.items():
            self._finished[group].append((returns[envs], lengths[envs], envs))
            returns[envs] = lengths[envs] = 0

    def take(self) -> dict[str, Episodes]:
        """Returns each group's episodes that have ended since this was last asked, in order."""
        self.finish(np.arange(0))
        taken = {group: joined(parts) for group, parts in self._finished.items()}
        self._finished = {group: [] for group in taken}
        has_begun = torch.cat([own.lengths for own in taken.values()], 1).any(1)
        for returns, lengths, _ in taken.values():
            returns.masked_fill_((lengths == 0) & (returns == 0), torch.nan)
        return {group: own.at(has_begun) for group, own in taken.items()}


def joined(parts: Iterable[tuple[Any, ...]]) -> Episodes:
    """Returns several lots of episodes as one, on the CPU."""
    fields = zip(*(map(as_numpy, part) for part in parts), strict=True)
    returns, lengths, envs = (torch.from_numpy(np.concatenate(field)) for field in fields)
    return Episodes(returns, lengths.long(), envs)
