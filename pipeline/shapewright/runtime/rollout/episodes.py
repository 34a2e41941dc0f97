"""Episode statistics: one accumulator for training and evaluation."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes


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
        shapes = {group: specs[f"{group}.mask"].shape for group in agent_axes(specs)}
        self._returns = {
            group: torch.zeros(shape, dtype=torch.float64, device=device)
            for group, shape in shapes.items()
        }
        self._lengths = {group: returns.long() for group, returns in self._returns.items()}
        self._finished: dict[str, list[Episodes]] = {group: [] for group in shapes}

    def add_step(self, before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> None:
        """Adds a step, from the env's keys before and after it. An absent agent may be paid too."""
        for group, returns in self._returns.items():
            returns += after[f"{group}.reward"][..., 0]
            self._lengths[group] += before[f"{group}.mask"]

    def finish(self, chosen: Tensor | slice) -> None:
        """Ends the episodes of these envs as they stand, and begins new ones."""
        has_begun = torch.cat(list(self._lengths.values()), 1).any(1)
        envs = torch.arange(len(has_begun), device=has_begun.device)[chosen][has_begun[chosen]]
        for group, finished in self._finished.items():
            returns, lengths = self._returns[group][envs], self._lengths[group][envs]
            returns = returns.masked_fill((lengths == 0) & (returns == 0), torch.nan)
            finished.append(Episodes(returns, lengths, envs))
            self._returns[group][envs], self._lengths[group][envs] = 0, 0

    def take(self) -> dict[str, Episodes]:
        """Returns each group's episodes that have ended since this was last asked, in order."""
        self.finish(slice(0))
        taken, self._finished = self._finished, {group: [] for group in self._finished}
        return {group: joined(parts) for group, parts in taken.items()}


def joined(parts: list[Episodes]) -> Episodes:
    return Episodes(*(torch.cat(tensors).cpu() for tensors in zip(*parts, strict=True)))
