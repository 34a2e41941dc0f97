"""Turns finished episodes into the metrics that are logged, in training and evaluation alike."""

from collections.abc import Mapping

import torch
from torch import Tensor

from shapewright.diagnostics.run_codes import NO_INFO
from shapewright.plan import INFO_STAGE, Plan, Reduction
from shapewright.runtime.distributed.collectives import gathered, rank, world_size
from shapewright.runtime.policies.multi_agent import MultiAgentPolicy
from shapewright.runtime.rollout.episodes import Episodes, joined, mean_returns, outcomes
from shapewright.runtime.trace import Trace
from shapewright.shapes.keys import info_key
from shapewright.tracking.scores import FIXED, RATES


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


def episode_metrics(groups: Mapping[str, Episodes], policy: MultiAgentPolicy) -> dict[str, float]:
    """Returns means over the episodes and the agents that took part, for each group that did.

    Where a learner plays in a group, its fixed players' are apart. Only the leader has any.
    """
    if rank():
        return {}
    plan, trace = policy.plan, policy.trace
    assert plan.env is not None
    means: dict[str, Tensor] = {}
    for group, episodes in groups.items():
        if not (policy.seating and group in policy.seating.learners):
            means |= _means(group, group, episodes, plan, trace)
            continue
        for prefix, seats in ((group, ~episodes.is_fixed), (f"{group}/{FIXED}", episodes.is_fixed)):
            own = episodes._replace(returns=episodes.returns.where(seats, torch.nan))
            means |= _means(prefix, group, own, plan, trace)
        others = mean_returns(groups, {name: each.is_fixed for name, each in groups.items()})
        rates = outcomes(mean_returns(groups, {group: ~episodes.is_fixed}), others).double().mean(0)
        means |= {f"{group}/{name}": rate for name, rate in zip(RATES, rates, strict=True)}
    has_ended = any(len(episodes.envs) for episodes in groups.values())
    for name in plan.env.metrics if has_ended else ():
        if not any(trace.has_observed(INFO_STAGE, info_key(group, name)) for group in groups):
            message = f"no `info` has had `{name}` so far, though episodes have ended"
            fix = "mend its name, or have the env or a wrapper put it there"
            trace.warn(NO_INFO(message, f"env.metrics.{name}", help=fix))
    return {name: mean.item() for name, mean in means.items() if not mean.isnan()}


def _means(
    prefix: str, group: str, episodes: Episodes, plan: Plan, trace: Trace
) -> dict[str, Tensor]:
    assert plan.env is not None
    returns, took_part = episodes.returns, ~episodes.returns.isnan()
    means = {
        "return": returns.nanmean(),
        "episode_length": episodes.lengths[took_part].double().mean(),
    }
    for agent, own in enumerate(returns.nanmean(0) if plan.env.agent_returns else ()):
        means[f"agent_{agent}/return"] = own
    infos = zip(plan.env.metrics.items(), episodes.infos.unbind(-1), strict=True)
    for (name, reduction), values in infos:
        if trace.has_observed(INFO_STAGE, info_key(group, name)):
            means[name] = _mean(values, took_part, name, reduction, trace)
    return {f"{prefix}/{name}": mean for name, mean in means.items()}


def _mean(values: Tensor, took_part: Tensor, name: str, how: Reduction, trace: Trace) -> Tensor:
    if how == "sum":
        return values[took_part].nan_to_num().mean()
    if (values.isnan().all(1) & took_part.any(1)).any():
        message = f"in some episodes no `info` has `{name}`, so its mean is that of the others"
        fix = "give it in every episode, or use `sum`, for which such an episode counts as 0"
        trace.warn(NO_INFO(message, f"env.metrics.{name}", "env.metrics", help=fix))
    return values[took_part].nanmean()
