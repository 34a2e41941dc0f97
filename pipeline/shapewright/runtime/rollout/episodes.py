"""Episode statistics: one accumulator for training and evaluation."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from shapewright.plan import Reduction
from shapewright.runtime.tensors import Values, as_numpy, quick_view
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import info_key
from shapewright.simulation.values import Array

_REDUCE: dict[Reduction, Callable[[Array, Array, Array], Array]] = {
    "last": lambda total, new, count: new,
    "sum": lambda total, new, count: total + new,
    "mean": lambda total, new, count: total + (new - total) / count,
    "max": lambda total, new, count: np.maximum(total, new),
}


class Episodes(NamedTuple):
    """Finished episodes of one group."""

    returns: Tensor
    """`[episode, agent]`, and NaN for an agent that took no part."""
    lengths: Tensor
    """`[episode, agent]`: the steps for which an agent was alive."""
    envs: Tensor
    """`[episode]`: the env that each was played in."""
    infos: Tensor
    """`[episode, agent, metric]`: each of `env.metrics`, and NaN where no info had it."""
    is_fixed: Tensor
    """`[episode, agent]`: whether a fixed policy played it."""

    def at(self, index: Tensor | slice) -> "Episodes":
        return Episodes(*(tensor[index] for tensor in self))


class _InfoTotals:
    """Reduces the numbers in one group's infos over each episode. NaN stands for none."""

    def __init__(self, group: str, shape: tuple[int, ...], reductions: Mapping[str, Reduction]):
        self._reductions = {info_key(group, name): each for name, each in reductions.items()}
        self._totals = np.full((*shape, len(reductions)), np.nan)
        self._counts = np.zeros_like(self._totals)

    def add_step(self, after: Values) -> None:
        for place, (key, reduction) in enumerate(self._reductions.items()):
            new, total, count = after[key], self._totals[..., place], self._counts[..., place]
            count += (is_given := ~np.isnan(new))
            reduced = np.where(count > 1, _REDUCE[reduction](total, new, count.clip(1)), new)
            np.copyto(total, reduced, where=is_given)

    def finish(self, envs: Array) -> Array:
        totals: Array = self._totals[envs]
        self._totals[envs], self._counts[envs] = np.nan, 0
        return totals


class EpisodeStatistics:
    """Sums each env's steps from one reset to the next, as the env gives them.

    So returns are in the env's own units, whatever the transforms make of its rewards.
    `is_fixed` has each group's `[env, agent]` flags for the seats that fixed players have now.
    """

    def __init__(
        self,
        specs: Specs,
        device: torch.device | None,
        reductions: Mapping[str, Reduction],
        is_fixed: Mapping[str, Array] | None = None,
    ) -> None:
        def zeros(group: str) -> Any:
            shape = specs[f"{group}.mask"].shape
            return quick_view(torch.zeros(shape, dtype=torch.float64, device=device))

        self._sums = {group: (zeros(group), zeros(group)) for group in agent_axes(specs)}
        self._infos = {g: _InfoTotals(g, specs[f"{g}.mask"].shape, reductions) for g in self._sums}
        self._is_fixed = is_fixed or {
            g: np.zeros(specs[f"{g}.mask"].shape, bool) for g in self._sums
        }
        self._finished: dict[str, list[tuple[Any, ...]]] = {group: [] for group in self._sums}

    def add_step(self, before: Values, after: Values) -> None:
        """Adds a step, from the env's keys before and after it. An absent agent may be paid too."""
        for group, (returns, lengths) in self._sums.items():
            returns += after[f"{group}.reward"][..., 0]
            lengths += before[f"{group}.mask"]
            self._infos[group].add_step(after)

    def finish(self, envs: Array) -> None:
        """Ends the episodes of the envs with these numbers as they stand, and begins new ones."""
        for group, (returns, lengths) in self._sums.items():
            infos, is_fixed = self._infos[group].finish(envs), self._is_fixed[group][envs]
            self._finished[group].append((returns[envs], lengths[envs], envs, infos, is_fixed))
            returns[envs] = lengths[envs] = 0

    def take(self) -> dict[str, Episodes]:
        """Returns each group's episodes that have ended since this was last asked, in order."""
        self.finish(np.arange(0))
        taken = {group: joined(parts) for group, parts in self._finished.items()}
        self._finished = {group: [] for group in taken}
        has_begun = torch.cat([own.lengths for own in taken.values()], 1).any(1)
        for returns, lengths, *_ in taken.values():
            returns.masked_fill_((lengths == 0) & (returns == 0), torch.nan)
        return {group: own.at(has_begun) for group, own in taken.items()}


def mean_returns(groups: Mapping[str, Episodes], seats: Mapping[str, Tensor]) -> Tensor:
    """Returns each episode's mean return over the flagged seats, and NaN where none took part."""
    own = [groups[group].returns.where(flags, torch.nan) for group, flags in seats.items()]
    return torch.cat(own, 1).nanmean(1)


def outcomes(own: Tensor, others: Tensor) -> Tensor:
    """Returns `[game, 3]` flags for a win, a draw and a loss, where both sides have a return."""
    is_game = ~(own.isnan() | others.isnan())
    own, others = own[is_game], others[is_game]
    is_draw = torch.isclose(own, others, rtol=1e-6, atol=1e-9)  # the mean of equals may round
    return torch.stack([(own > others) & ~is_draw, is_draw, (own < others) & ~is_draw], 1)


def joined(parts: Iterable[tuple[Any, ...]]) -> Episodes:
    """Returns several lots of episodes as one, on the CPU."""
    fields = zip(*(map(as_numpy, part) for part in parts), strict=True)
    returns, lengths, *rest = (torch.from_numpy(np.concatenate(field)) for field in fields)
    return Episodes(returns, lengths.long(), *rest)
