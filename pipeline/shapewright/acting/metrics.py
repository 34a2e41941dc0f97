"""Turns finished episodes into the metrics that are logged, in training and evaluation alike."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from shapewright.acting.episodes import Episodes, joined
from shapewright.acting.multi_agent import MultiAgentPolicy
from shapewright.acting.opponents.sides import Sides
from shapewright.acting.wins import side_means, side_results
from shapewright.backend.collectives import gathered, rank, world_size
from shapewright.backend.trace import Trace
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import NO_INFO
from shapewright.envs.values import Array
from shapewright.plan import INFO_STAGE, EnvPlan, InfoMetric
from shapewright.shapes.keys import info_key
from shapewright.tracking.scores import FIXED, RATES, TEAM_RETURN


def of_all_processes(groups: dict[str, Episodes], policy: MultiAgentPolicy) -> dict[str, Episodes]:
    """Returns every process's episodes to the leader, whose trace learns of their infos too."""
    if world_size() == 1:
        return groups
    trace = policy.trace
    infos = [(row.key, row.observed, row.observed_dtype) for row in trace.rows(INFO_STAGE)]
    parts = gathered(({group: tuple(own) for group, own in groups.items()}, infos))
    for key, shape, dtype in (row for _, rows in parts for row in rows):
        if not trace.has_observed(INFO_STAGE, key):
            trace.record(INFO_STAGE, key, shape, dtype)
    return {group: joined(own[group] for own, _ in parts) for group in groups}


def episode_metrics(
    groups: Mapping[str, Episodes], policy: MultiAgentPolicy, sides: Sides
) -> dict[str, float]:
    """Returns each group's means over the episodes. Only the leader process gets any.

    In a group that has a learner, the fixed players' means are logged apart, under `fixed`.
    """
    if rank():
        return {}
    env, trace = policy.plan.env, policy.trace
    assert env is not None
    learners = policy.seating.learners if policy.seating else policy.plan.learning
    has_results = learners and (len(sides) > 1 or env.outcome)
    results = side_results(groups, sides, env, trace) if has_results else None
    means: dict[str, Tensor] = {}
    for group, episodes in groups.items():
        seats = {group: ~episodes.returns.isnan()}
        if policy.seating and group in learners:
            seats[f"{group}/{FIXED}"] = seats[group] & episodes.is_fixed
            seats[group] &= ~episodes.is_fixed
        for prefix, flags in seats.items():
            own = _means(group, episodes, flags, env, sides, trace)
            means |= {f"{prefix}/{name}": mean for name, mean in own.items()}
        if results is not None and group in learners:
            own = _rates(results[_against_rivals(groups, group, sides, env)])
            means |= {f"{group}/{name}": rate for name, rate in own.items()}
    has_ended = any(len(episodes.envs) for episodes in groups.values())
    for name in env.metrics if has_ended else ():
        if not any(trace.has_observed(INFO_STAGE, info_key(group, name)) for group in groups):
            message = f"no `info` has had `{name}` so far, though episodes have ended"
            fix = "mend its name, or have the env or a wrapper put it there"
            trace.warn(NO_INFO(message, f"env.metrics.{name}", help=fix))
    return {name: mean.item() for name, mean in means.items() if not mean.isnan()}


def _means(
    group: str, episodes: Episodes, seats: Tensor, env: EnvPlan, sides: Sides, trace: Trace
) -> dict[str, Tensor]:
    """Returns the means over the `[episode, agent]` seats. A team counts once in an episode."""
    returns, teams = episodes.returns.where(seats, torch.nan), sides.teams(group)
    team_seats = torch.zeros_like(seats)
    for team in teams:
        team_seats[:, team[0]] = seats[:, team].any(1)
    means = {"return": returns.nanmean(), "episode_length": episodes.lengths[seats].double().mean()}
    are_all_rivals = 1 < len(teams) == seats.shape[1]
    if not (are_all_rivals or env.individual_rewards or episodes.rewards_differ.any()):
        means[TEAM_RETURN] = episodes.team_returns[team_seats].mean()
    if env.agent_returns:
        means |= {f"agent_{agent}/return": own for agent, own in enumerate(returns.nanmean(0))}
    for column, metric in enumerate(env.info_metrics[: len(env.metrics)]):
        if trace.has_observed(INFO_STAGE, info_key(group, metric.name)):
            is_shared = not episodes.infos_differ[:, column].any()
            if metric.of == "team" or (metric.of == "auto" and is_shared):
                mean = _info_mean(episodes.team_infos[..., column], team_seats, metric)
            else:
                mean = _info_mean(episodes.infos[..., column], seats, metric)
            means[metric.name] = mean
    return means


def _info_mean(values: Tensor, seats: Tensor, metric: InfoMetric) -> Tensor:
    """Returns the mean over the seats. In a sum, a seat without a value counts as 0."""
    missing = 0 if metric.missing is None and metric.reduce == "sum" else metric.missing
    if missing is None and (values.isnan() & seats).any():
        name = metric.name
        message = f"no `info` has had `{name}` in some agent's episode, so its mean is unclear"
        fix = (
            f"write `{name}: {{reduce: {metric.reduce}, missing: 0}}` to count such an episode "
            "as 0, or `missing: skip` to leave it out; a run can be resumed with either"
        )
        raise Fault(replace(NO_INFO(message, f"env.metrics.{name}", help=fix), severity="error"))
    if isinstance(missing, int | float):
        values = values.nan_to_num(missing)
    return values[seats].nanmean()


def _against_rivals(
    groups: Mapping[str, Episodes], group: str, sides: Sides, env: EnvPlan
) -> Array:
    """Returns `[episode, side]` flags for the sides on which a group's learner has met a rival."""
    is_fixed = {name: episodes.is_fixed.numpy() for name, episodes in groups.items()}
    is_learners = side_means({group: ~is_fixed[group]}, sides) > 0
    if len(sides) == 1:
        return is_learners
    is_rival = ~is_learners
    if not isinstance(env.sides, dict):  # other learners may be partners, unless the config says
        is_rival &= side_means(is_fixed, sides) > 0
    return np.asarray(is_learners & is_rival.any(1, keepdims=True))


def _rates(results: Array) -> dict[str, Tensor]:
    known = torch.from_numpy(results[~np.isnan(results)])
    return {
        n: (known == result).double().mean() for n, result in zip(RATES, (1, 0, -1), strict=True)
    }
