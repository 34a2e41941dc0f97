"""The metrics that a run will log, and the rules for those that the config adds."""

import re
from collections.abc import Collection, Iterator

from shapewright.checker.counts import UNUSED
from shapewright.checker.findings import Findings
from shapewright.checker.reading import WRONG_VALUE
from shapewright.checker.sections import EnvSection
from shapewright.plan import INFO_STAGE, InfoMetric, Plan, Stage
from shapewright.shapes import Spec, Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import info_key
from shapewright.tracking.scores import FIXED, OF_EPISODES, RATES, RETURN_WHEN, SAMPLED

_TAKEN = re.compile(r"loss_.*|agent_\d+/return")
_MOST_METRICS = 100


def info_metrics(env: EnvSection) -> Iterator[InfoMetric]:
    """Yields what is read from infos: each of `env.metrics`, and then `env.outcome`."""
    for name, entry in (env.metrics or {}).items():
        given = (
            {"reduce": entry} if isinstance(entry, str) else entry.model_dump(exclude_unset=True)
        )
        yield InfoMetric(name=name, **env.metric_defaults.model_dump() | given)
    if env.outcome:
        yield InfoMetric(name=env.outcome, reduce="last")


def info_stage(env: EnvSection, step: Specs) -> Iterator[Stage]:
    """Yields the stage of `env.metrics` and `env.outcome`, if either is set."""
    keys = {
        info_key(group, metric.name): Spec(
            "continuous", "float64", batch=step[f"{group}.mask"].batch
        )
        for group in agent_axes(step)
        for metric in info_metrics(env)
    }
    if keys:
        yield Stage(name=INFO_STAGE, about="one step's numbers for `env.metrics`", keys=keys)


def check_metrics(findings: Findings, env: EnvSection, plan: Plan) -> None:
    names, is_played = env.metrics or {}, not plan.dataset or plan.evaluation.episodes
    others = {name for each in plan.learning.values() for name in each.statistics or ()}
    others |= set(RETURN_WHEN.values())
    if plan.fixed_policies or plan.self_play or env.outcome or isinstance(env.sides, dict):
        others |= {*RATES, *(f"{FIXED}/{name}" for name in (*OF_EPISODES, *names))}
    for name in names:
        if not name or name in (*OF_EPISODES, *others) or _TAKEN.fullmatch(name):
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
    """Returns the names that the last iteration may have, as far as the algorithms list theirs."""
    names = [SAMPLED] if plan.evaluation.episodes else []
    ways = [name for way, name in RETURN_WHEN.items() if plan.evaluation.sample in (way, "auto")]
    is_contest = bool(plan.env and (plan.env.outcome or isinstance(plan.env.sides, dict)))
    for group, agents in agent_axes(plan.specs("env")).items():
        played = [*OF_EPISODES, *(plan.env.metrics if plan.env else ())]
        if plan.env and plan.env.agent_returns:
            played += [f"agent_{agent}/return" for agent in range(agents.size)]
        learning, evaluation = plan.learning.get(group), plan.evaluation
        if evaluation.episodes:
            fixed = {each.group for each in plan.fixed_policies}
            learns = learning and group not in evaluation.replaced
            own = _of_episodes(group, played, fixed, is_contest) if learns else played
            own = [*own, *ways] if learns else own
            names += [f"eval/{group}/{name}" for name in own]
        if not plan.dataset:
            fixed = {each.group for each in plan.policies}
            fixed |= {*plan.self_play.groups} if plan.self_play else set()
            own = _of_episodes(group, played, fixed, is_contest) if learning else played
            names += [f"{group}/{name}" for name in own]
        if learning is None:
            continue
        losses = [key.removeprefix(f"{group}.") for key in learning.losses]
        names += [f"{group}/{name}" for name in (*losses, *(learning.statistics or ()))]
        if plan.dataset and plan.dataset.held_out:
            is_continuous = plan.specs("env")[f"{group}.action"].kind == "continuous"
            nearness = "action_error" if is_continuous else "accuracy"
            names += [f"held_out/{group}/{name}" for name in (nearness, *losses)]
    times = ["buffer", "update", *["eval"] * bool(plan.evaluation.episodes)]
    if plan.dataset:
        totals = ("steps", "episodes", "reward_sum", "held_out_steps", "skipped_steps")
        names += ["updates", *(f"dataset/{name}" for name in totals)]
    else:
        names += ["collect/fps", "collect/episodes", "time/env", "time/policy"]
    return [*names, "frames", "seconds", *(f"time/{name}" for name in times)]


def _of_episodes(
    group: str, played: list[str], fixed: Collection[str], is_contest: bool
) -> list[str]:
    """Returns a learning group's episode metrics. `fixed` are the groups with fixed players."""
    apart = [f"{FIXED}/{name}" for name in played if group in fixed]
    return [*played, *apart, *(RATES if fixed or is_contest else ())]
