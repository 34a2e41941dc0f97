"""Turns finished episodes into the metrics that are logged, in training and evaluation alike."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from shapewright.acting.episodes import Episodes, concatenate
from shapewright.acting.opponents.players import Assignment
from shapewright.acting.opponents.sides import Sides
from shapewright.acting.wins import side_means, side_results
from shapewright.backend.collectives import gathered, rank, world_size
from shapewright.backend.trace import Trace
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import NO_INFO
from shapewright.envs.values import Array
from shapewright.plan import INFO_STAGE, EnvPlan, InfoMetric, Plan
from shapewright.shapes.keys import info_key
from shapewright.tracking.scores import FIXED, RATES, TEAM_RETURN


def gather_episodes(groups: dict[str, Episodes], trace: Trace) -> dict[str, Episodes]:
    """Joins all processes' episodes on rank 0, and adds the `info` shapes they saw to `trace`."""
    if world_size() == 1:
        return groups
    infos = [(row.key, row.observed, row.observed_dtype) for row in trace.rows(INFO_STAGE)]
    parts = gathered(({group: tuple(episodes) for group, episodes in groups.items()}, infos))
    for key, shape, dtype in (row for _, rows in parts for row in rows):
        if not trace.has_observed(INFO_STAGE, key):
            trace.record(INFO_STAGE, key, shape, dtype)
    return {group: concatenate(part[group] for part, _ in parts) for group in groups}


def episode_metrics(
    groups: Mapping[str, Episodes], plan: Plan, assignment: Assignment, trace: Trace
) -> dict[str, float]:
    """Returns metrics such as `archers/return`, averaged over the episodes. Empty except on rank 0.

    In a group that has a learner, the fixed players' means are logged separately, under `fixed`.
    """
    if rank():
        return {}
    env, learners, sides = plan.env, assignment.learners, assignment.sides
    assert env is not None
    has_results = learners and (len(sides) > 1 or env.outcome)
    results = side_results(groups, sides, env, trace) if has_results else None
    means: dict[str, Tensor] = {}
    for group, episodes in groups.items():
        masks = {group: ~episodes.returns.isnan()}
        if group in learners:
            masks[f"{group}/{FIXED}"] = masks[group] & episodes.is_fixed
            masks[group] &= ~episodes.is_fixed
        for prefix, mask in masks.items():
            named = _means(group, episodes, mask, env, sides, trace)
            means |= {f"{prefix}/{name}": mean for name, mean in named.items()}
        if results is not None and group in learners:
            rates = _rates(results[_against_rivals(groups, group, sides, env)])
            means |= {f"{group}/{name}": rate for name, rate in rates.items()}
    has_ended = any(len(episodes.envs) for episodes in groups.values())
    sections = dict.fromkeys(env.metrics, "metrics") | {s.name: "shaping" for s in env.shaping}
    for name, section in sections.items():
        if has_ended and not any(trace.has_observed(INFO_STAGE, info_key(g, name)) for g in groups):
            message = f"no `info` has had `{name}` so far, though episodes have ended"
            fix = "correct its name, or have the env or a wrapper put it there"
            trace.warn(NO_INFO(message, f"env.{section}.{name}", help=fix))
    return {name: mean.item() for name, mean in means.items() if not mean.isnan()}


def _means(
    group: str, episodes: Episodes, mask: Tensor, env: EnvPlan, sides: Sides, trace: Trace
) -> dict[str, Tensor]:
    """Returns the mean return, length and `info` metrics of the agents where `mask` is True."""
    returns, teams = episodes.returns.where(mask, torch.nan), sides.teams(group)
    team_mask = torch.zeros_like(mask)
    for team in teams:
        team_mask[:, team[0]] = mask[:, team].any(1)
    means = {"return": returns.nanmean(), "episode_length": episodes.lengths[mask].double().mean()}
    are_all_rivals = 1 < len(teams) == mask.shape[1]
    if not (are_all_rivals or env.individual_rewards or episodes.rewards_differ.any()):
        means[TEAM_RETURN] = episodes.team_returns[team_mask].mean()
    if env.agent_returns:
        means |= {f"agent_{i}/return": mean for i, mean in enumerate(returns.nanmean(0))}
    for column, metric in enumerate(env.info_metrics[: len(env.metrics)]):
        if trace.has_observed(INFO_STAGE, info_key(group, metric.name)):
            is_shared = not episodes.infos_differ[:, column].any()
            if metric.of == "team" or (metric.of == "auto" and is_shared):
                mean = _info_mean(episodes.team_infos[..., column], team_mask, metric)
            else:
                mean = _info_mean(episodes.infos[..., column], mask, metric)
            means[metric.name] = mean
    return means


def _info_mean(values: Tensor, mask: Tensor, metric: InfoMetric) -> Tensor:
    """Averages an `info` metric where `mask` is True. `metric.missing` fills or skips NaN."""
    missing = 0 if metric.missing is None and metric.reduce == "sum" else metric.missing
    if missing is None and (values.isnan() & mask).any():
        name = metric.name
        message = f"no `info` has had `{name}` in some agent's episode, so its mean is unclear"
        fix = (
            f"write `{name}: {{reduce: {metric.reduce}, missing: 0}}` to count such an episode "
            "as 0, or `missing: skip` to leave it out; a run can be resumed with either"
        )
        raise Fault(replace(NO_INFO(message, f"env.metrics.{name}", help=fix), severity="error"))
    if isinstance(missing, int | float):
        values = values.nan_to_num(missing)
    return values[mask].nanmean()


def _against_rivals(
    groups: Mapping[str, Episodes], group: str, sides: Sides, env: EnvPlan
) -> Array:
    """Returns an `[episode, side]` mask of the learner's results that count in its win rate."""
    is_fixed = {name: episodes.is_fixed.numpy() for name, episodes in groups.items()}
    is_learners = side_means({group: ~is_fixed[group]}, sides) > 0
    if len(sides) == 1:
        return is_learners
    is_rival = ~is_learners
    if not isinstance(env.sides, dict):  # other learners may be partners, unless the config says
        is_rival &= side_means(is_fixed, sides) > 0
    return np.asarray(is_learners & is_rival.any(1, keepdims=True))


def _rates(results: Array) -> dict[str, Tensor]:
    """Returns the shares of wins (1), ties (0) and losses (-1) among the non-NaN results."""
    known = torch.from_numpy(results[~np.isnan(results)])
    return {name: (known == 1 - index).double().mean() for index, name in enumerate(RATES)}
