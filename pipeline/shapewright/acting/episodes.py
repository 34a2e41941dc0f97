"""Accumulates the returns, lengths and info metrics of episodes, in training and evaluation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from shapewright.acting.opponents.sides import Sides
from shapewright.backend.tensors import Values, as_numpy, quick_view
from shapewright.envs.values import Array
from shapewright.plan import InfoMetric, Reduction
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import info_key

_REDUCE: dict[Reduction, Callable[[Array, Array, Array], Array]] = {
    "last": lambda total, new, count: new,
    "sum": lambda total, new, count: total + new,
    "mean": lambda total, new, count: total + (new - total) / count,
    "max": lambda total, new, count: np.maximum(total, new),
}


class Episodes(NamedTuple):
    """The returns, lengths and `info` metrics of one group's finished episodes, one row for each.

    In the `team_` fields, a team is those of the group's agents that play on the same side.
    """

    returns: Tensor
    """`[episode, agent]`: the undiscounted sum of rewards, or NaN if the agent took no part."""
    lengths: Tensor
    """`[episode, agent]`: the steps for which an agent was alive."""
    envs: Tensor
    """`[episode]`: the env that each was played in."""
    infos: Tensor
    """`[episode, agent, metric]`: each metric from the agent's `info`, or NaN if never reported."""
    is_fixed: Tensor
    """`[episode, agent]`: whether a fixed policy played the agent."""
    team_returns: Tensor
    """`[episode, agent]`: the agent's return, plus its team's shared reward while it was dead."""
    team_infos: Tensor
    """`[episode, agent, metric]`: `info` metrics, averaged over living teammates at each step."""
    rewards_differ: Tensor
    """`[episode]`: True if teammates' rewards have differed in this or any earlier step or env."""
    infos_differ: Tensor
    """`[episode, metric]`: True if teammates' `info` values have differed in any episode so far."""

    def at(self, index: Tensor | slice) -> "Episodes":
        return Episodes(*(tensor[index] for tensor in self))


class _Totals:
    """Keeps each `info` metric's sum, mean, max or last value in an episode, skipping NaN."""

    def __init__(self, shape: tuple[int, ...], metrics: Sequence[InfoMetric]) -> None:
        self._reductions = [_REDUCE[metric.reduce] for metric in metrics]
        self._totals = np.full((*shape, len(metrics)), np.nan)
        self._counts = np.zeros_like(self._totals)

    def add(self, column: int, new: Array) -> None:
        total, count = self._totals[..., column], self._counts[..., column]
        count += (has_value := ~np.isnan(new))
        reduced = np.where(count > 1, self._reductions[column](total, new, count.clip(1)), new)
        np.copyto(total, reduced, where=has_value)

    def finish(self, envs: Array) -> Array:
        totals: Array = self._totals[envs]
        self._totals[envs], self._counts[envs] = np.nan, 0
        return totals


class _GroupStatistics:
    """Accumulates one group's returns, lengths and `info` metrics in each env's current episode."""

    def __init__(
        self,
        group: str,
        shape: tuple[int, ...],
        device: torch.device | None,
        metrics: Sequence[InfoMetric],
        teams: Sequence[Array],
    ) -> None:
        def zeros(*shape: int) -> Any:
            return quick_view(torch.zeros(shape, dtype=torch.float64, device=device))

        self._reward, self._mask = f"{group}.reward", f"{group}.mask"
        self._info_keys = [info_key(group, metric.name) for metric in metrics]
        self._returns, self._lengths = zeros(*shape), zeros(*shape)
        self._team_bonus, self._reward_mismatches = zeros(*shape), zeros(shape[0])
        self._infos, self._team_infos = _Totals(shape, metrics), _Totals(shape, metrics)
        self._infos_differ = np.zeros(len(metrics), bool)
        self._teams = [_as_index(team) for team in teams if len(team) > 1]

    def add_step(self, before: Values, after: Values) -> None:
        rewards, alive = after[self._reward][..., 0], before[self._mask]
        self._returns += rewards  # an absent agent may get rewards too
        self._lengths += alive
        if self._teams and (isinstance(rewards, Tensor) or not self._reward_mismatches.any()):
            for team in self._teams:
                self._add_team_reward(team, rewards[:, team], alive[:, team])
        for column, key in enumerate(self._info_keys):
            self._infos.add(column, after[key])
            self._team_infos.add(column, self._team_values(column, after[key], as_numpy(alive)))

    def finish(self, envs: Array, is_fixed: Array) -> Episodes:
        returns, mismatches = self._returns[envs], self._reward_mismatches
        fields: dict[str, Any] = {
            "returns": returns,
            "lengths": self._lengths[envs],
            "envs": envs,
            "infos": self._infos.finish(envs),
            "is_fixed": is_fixed,
            "team_returns": returns + self._team_bonus[envs],
            "team_infos": self._team_infos.finish(envs),
            "rewards_differ": (mismatches > 0)[envs] | (mismatches > 0).any(),
            "infos_differ": np.tile(self._infos_differ, (len(envs), 1)),
        }
        self._returns[envs] = self._lengths[envs] = self._team_bonus[envs] = 0
        return Episodes(**fields)

    def _add_team_reward(self, team: Array | slice, rewards: Any, alive: Any) -> None:
        """Credits a team's reward to its dead agents, and counts steps with unequal rewards."""
        if isinstance(rewards, np.ndarray) and (rewards == rewards[:, :1]).all():
            return
        gets_reward = alive | (rewards != 0)
        highest, lowest = _max(rewards), -_max(-rewards)
        shared = highest * (highest > 0) + lowest * (lowest < 0)
        self._reward_mismatches += (gets_reward & (rewards != shared)).any(1)
        self._team_bonus[:, team] += shared * ~gets_reward

    def _team_values(self, column: int, values: Array, alive: Array) -> Array:
        """Returns `[env, agent]` values of one metric, averaged over each team's living agents."""
        result = values.copy()
        for team in self._teams:
            members, living = values[:, team], alive[:, team]
            included = living | (~living.any(1, keepdims=True) & ~np.isnan(members))
            has_value = included & ~np.isnan(members)
            count = has_value.sum(1, keepdims=True)
            highest = members.max(1, keepdims=True, initial=-np.inf, where=has_value)
            self._infos_differ[column] |= (included & (members != highest) & (count > 0)).any()
            total = members.sum(1, keepdims=True, where=has_value)
            result[:, team] = np.where(count > 0, total / count.clip(1), np.nan)
        return result


def _max(values: Any) -> Any:
    return values.amax(1, True) if isinstance(values, Tensor) else values.max(1, keepdims=True)


def _as_index(agents: Array) -> Array | slice:
    """Returns consecutive indices as a slice, which is faster and needs no copy to a GPU."""
    return slice(agents[0], agents[-1] + 1) if (np.diff(agents) == 1).all() else agents


class EpisodeStatistics:
    """Accumulates each episode's returns, lengths and `info` metrics, before any transform.

    `is_fixed` has each group's `[env, agent]` flags for the agents that fixed policies play.
    """

    def __init__(
        self,
        specs: Specs,
        device: torch.device | None,
        metrics: Sequence[InfoMetric],
        sides: Sides,
        is_fixed: Mapping[str, Array],
    ) -> None:
        shapes = {group: specs[f"{group}.mask"].shape for group in agent_axes(specs)}
        self._groups = {
            group: _GroupStatistics(group, shape, device, metrics, sides.teams(group))
            for group, shape in shapes.items()
        }
        self._is_fixed = is_fixed
        self._finished: dict[str, list[tuple[Any, ...]]] = {group: [] for group in shapes}

    def add_step(self, before: Values, after: Values) -> None:
        """Adds one step to the totals, from the env's untransformed values before and after it."""
        for statistics in self._groups.values():
            statistics.add_step(before, after)

    def finish(self, envs: Array) -> None:
        """Ends the current episodes of the envs with these indices, and starts new ones."""
        for group, statistics in self._groups.items():
            self._finished[group].append(statistics.finish(envs, self._is_fixed[group][envs]))

    def take(self) -> dict[str, Episodes]:
        """Returns each group's episodes that have ended since the last call, in order."""
        self.finish(np.arange(0))
        taken = {group: concatenate(parts) for group, parts in self._finished.items()}
        self._finished = {group: [] for group in taken}
        has_begun = torch.cat([episodes.lengths for episodes in taken.values()], 1).any(1)
        for returns, lengths, *_ in taken.values():
            returns.masked_fill_((lengths == 0) & (returns == 0), torch.nan)
        return {group: episodes.at(has_begun) for group, episodes in taken.items()}


def concatenate(parts: Iterable[tuple[Any, ...]]) -> Episodes:
    fields = zip(*(map(as_numpy, part) for part in parts), strict=True)
    returns, lengths, *rest = (torch.from_numpy(np.concatenate(field)) for field in fields)
    return Episodes(returns, lengths.long(), *rest)
