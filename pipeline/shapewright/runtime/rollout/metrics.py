"""Turns finished episodes into the metrics that are logged, in training and evaluation alike."""

from collections.abc import Mapping

from torch import Tensor

from shapewright.diagnostics.run_codes import NO_INFO
from shapewright.plan import INFO_STAGE, Plan, Reduction
from shapewright.runtime.rollout.episodes import Episodes
from shapewright.runtime.trace import Trace
from shapewright.shapes.keys import info_key


def episode_metrics(groups: Mapping[str, Episodes], plan: Plan, trace: Trace) -> dict[str, float]:
    """Returns means over the episodes and the agents that took part, for each group that did."""
    assert plan.env is not None
    means: dict[str, Tensor] = {}
    for group, (returns, lengths, _, infos) in groups.items():
        took_part = ~returns.isnan()
        means[f"{group}/return"] = returns.nanmean()
        means[f"{group}/episode_length"] = lengths[took_part].double().mean()
        for agent, own in enumerate(returns.nanmean(0) if plan.env.agent_returns else ()):
            means[f"{group}/agent_{agent}/return"] = own
        for (name, reduction), values in zip(
            plan.env.metrics.items(), infos.unbind(-1), strict=True
        ):
            if trace.has_observed(INFO_STAGE, info_key(group, name)):
                means[f"{group}/{name}"] = _mean(values, took_part, name, reduction, trace)
    has_ended = any(len(episodes.envs) for episodes in groups.values())
    for name in plan.env.metrics if has_ended else ():
        if not any(trace.has_observed(INFO_STAGE, info_key(group, name)) for group in groups):
            message = f"no `info` has had `{name}` so far, though episodes have ended"
            fix = "mend its name, or have the env or a wrapper put it there"
            trace.warn(NO_INFO(message, f"env.metrics.{name}", help=fix))
    return {name: mean.item() for name, mean in means.items() if not mean.isnan()}


def _mean(values: Tensor, took_part: Tensor, name: str, how: Reduction, trace: Trace) -> Tensor:
    if how == "sum":
        return values[took_part].nan_to_num().mean()
    if (values.isnan().all(1) & took_part.any(1)).any():
        message = f"in some episodes no `info` has `{name}`, so its mean is that of the others"
        fix = "give it in every episode, or use `sum`, for which such an episode counts as 0"
        trace.warn(NO_INFO(message, f"env.metrics.{name}", "env.metrics", help=fix))
    return values[took_part].nanmean()
