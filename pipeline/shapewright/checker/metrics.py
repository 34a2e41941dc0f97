"""Lists the metrics that a run will log, and checks `env.metrics`."""

import re
from collections.abc import Iterator

from shapewright.checker.counts import UNUSED
from shapewright.checker.findings import Findings
from shapewright.checker.reading import WRONG_VALUE
from shapewright.checker.sections import EnvSection, MetricEntry
from shapewright.plan import INFO_STAGE, InfoMetric, Plan, Stage
from shapewright.shapes import Spec, Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import info_key
from shapewright.tracking.scores import FIXED, OF_EPISODES, RATES, RETURN_WHEN, SAMPLED

_RESERVED = re.compile(r"loss_.*|agent_\d+/return")
_MOST_METRICS = 100
_INFO_SPEC = Spec("continuous", "float64")


def info_metrics(env: EnvSection) -> Iterator[InfoMetric]:
    """Yields the keys to read from `info`: those of `env.metrics`, and then `env.outcome`."""
    for name, entry in (env.metrics or {}).items():
        long_form = MetricEntry(reduce=entry) if isinstance(entry, str) else entry
        options = env.metric_defaults.model_dump() | long_form.model_dump(exclude_unset=True)
        yield InfoMetric(name=name, **options)
    if env.outcome:
        yield InfoMetric(name=env.outcome, reduce="last")


def info_stage(env: EnvSection, step: Specs) -> Iterator[Stage]:
    """Yields the stage of `env.metrics` and `env.outcome`, if either is set."""
    keys = {
        info_key(group, metric.name): _INFO_SPEC.over(*step[f"{group}.mask"].batch)
        for group in agent_axes(step)
        for metric in info_metrics(env)
    }
    if keys:
        yield Stage(name=INFO_STAGE, about="one step's numbers for `env.metrics`", keys=keys)


def check_metrics(findings: Findings, env: EnvSection, plan: Plan) -> None:
    names, is_played = env.metrics or {}, not plan.dataset or plan.evaluation.episodes
    reserved = {name for learning in plan.learning.values() for name in learning.statistics or ()}
    reserved |= set(RETURN_WHEN.values())
    if plan.fixed_policies or plan.self_play or env.outcome or isinstance(env.sides, dict):
        reserved |= {*RATES, *(f"{FIXED}/{name}" for name in (*OF_EPISODES, *names))}
    for name in names:
        if not name or name in (*OF_EPISODES, *reserved) or _RESERVED.fullmatch(name):
            message = f"`{name}` is the name of another metric" if name else "a metric has no name"
            fix = "a wrapper in `env.wrappers` can put the value under another key of the info"
            findings.add(WRONG_VALUE(message, f"env.metrics.{name}", help=fix))
    if len(names) > _MOST_METRICS:
        message = f"`env.metrics` has {len(names):,} keys, and may have {_MOST_METRICS}"
        findings.add(WRONG_VALUE(message, "env.metrics"))
    for option in ("metrics", "agent_returns", "outcome", "individual_rewards"):
        if getattr(env, option) and not is_played:
            fix = "remove it, or evaluate in an env"
            findings.add(UNUSED("this run plays no episode", f"env.{option}", help=fix))


def metric_names(plan: Plan) -> list[str]:
    """Returns the metrics that the last iteration may log, except those of user learners."""
    evaluation = plan.evaluation
    names = [SAMPLED] if evaluation.episodes else []
    returns = [name for mode, name in RETURN_WHEN.items() if evaluation.sample in (mode, "auto")]
    is_contest = bool(plan.env and (plan.env.outcome or isinstance(plan.env.sides, dict)))
    for group, agents in agent_axes(plan.specs("env")).items():
        per_episode = [*OF_EPISODES, *(plan.env.metrics if plan.env else ())]
        if plan.env and plan.env.agent_returns:
            per_episode += [f"agent_{agent}/return" for agent in range(agents.size)]
        learning = plan.learning.get(group)
        if evaluation.episodes:
            logged, fixed = per_episode, {policy.group for policy in plan.fixed_policies}
            if learning and group not in evaluation.replaced:
                logged = [*_with_opponents(group, per_episode, fixed, is_contest), *returns]
            names += [f"eval/{group}/{name}" for name in logged]
        if not plan.dataset:
            logged, fixed = per_episode, {policy.group for policy in plan.policies}
            if learning:
                fixed.update(plan.self_play.groups if plan.self_play else ())
                logged = _with_opponents(group, per_episode, fixed, is_contest)
            names += [f"{group}/{name}" for name in logged]
        if learning is None:
            continue
        losses = [key.removeprefix(f"{group}.") for key in learning.losses]
        names += [f"{group}/{name}" for name in (*losses, *(learning.statistics or ()))]
        if plan.dataset and plan.dataset.held_out:
            is_continuous = plan.specs("env")[f"{group}.action"].kind == "continuous"
            fit = "action_error" if is_continuous else "accuracy"
            names += [f"held_out/{group}/{name}" for name in (fit, *losses)]
    if plan.dataset:
        totals = ("steps", "episodes", "reward_sum", "held_out_steps", "skipped_steps")
        names += ["updates", *(f"dataset/{name}" for name in totals)]
    else:
        names += ["collect/fps", "collect/episodes", "time/env", "time/policy"]
    names += ["frames", "seconds", "time/buffer", "time/update"]
    return [*names, "time/eval"] if evaluation.episodes else names


def _with_opponents(group: str, names: list[str], fixed: set[str], is_contest: bool) -> list[str]:
    """Adds the win rates and the fixed agents' metrics. `fixed` are the groups with such agents."""
    of_fixed = [f"{FIXED}/{name}" for name in names] if group in fixed else []
    return [*names, *of_fixed, *(RATES if fixed or is_contest else ())]
