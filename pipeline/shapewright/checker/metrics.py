"""Lists the metrics that a run logs, and checks `env.metrics` and `eval.score` against them."""

import re

from shapewright.checker.findings import MISSING_KEY, UNUSED, WRONG_VALUE, Findings
from shapewright.checker.sections import EnvSection
from shapewright.diagnostics import listing
from shapewright.diagnostics.wording import nearest
from shapewright.plan import Goal, Plan
from shapewright.tracking import scores
from shapewright.tracking.scores import FIXED, OF_EPISODES, RATES, RETURN_WHEN, SAMPLED

_RESERVED = re.compile(r"loss_.*|agent_\d+/return")
_MOST_METRICS = 100
_GOALS: dict[Goal, str] = {"max": "return|accuracy|win_rate", "min": "loss_.*|action_error"}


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
    for group, agents in plan.group_sizes.items():
        per_episode = [*OF_EPISODES, *(plan.env.metrics if plan.env else ())]
        if plan.env and plan.env.agent_returns:
            per_episode += [f"agent_{agent}/return" for agent in range(agents)]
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
    if plan.curriculum:
        names.append(scores.CURRICULUM_STAGE)
    for task, task_plan in evaluation.tasks.items():
        evaluated = [name for name in metric_names(task_plan) if name.startswith("eval/")]
        names += [name.replace("eval/", f"eval/{task}/", 1) for name in evaluated]
    names += ["frames", "seconds", "time/buffer", "time/update"]
    return [*names, "time/eval"] if evaluation.episodes else names


def _with_opponents(group: str, names: list[str], fixed: set[str], is_contest: bool) -> list[str]:
    """Returns a group's metric `names`, plus win rates and `fixed/` metrics if it has opponents."""
    of_fixed = [f"{FIXED}/{name}" for name in names] if group in fixed else []
    return [*names, *of_fixed, *(RATES if fixed or is_contest else ())]


def natural_goal(score: str | None) -> Goal | None:
    """Infers from a metric's name whether to maximise or minimise it. None if that is unclear."""
    metric = (score or "return").rpartition("/")[2]
    return next((goal for goal, names in _GOALS.items() if re.fullmatch(names, metric)), None)


def score_names(plan: Plan) -> list[str]:
    """Returns the metrics that are averaged into the run's score: `eval.score`, or the default."""
    if plan.evaluation.score:
        return [plan.evaluation.score]
    logged = set(metric_names(plan))
    forms = ([form.format(g) for g in plan.scored_groups] for form in scores.DEFAULT_SCORES)
    return next((names for names in forms if logged.issuperset(names)), [])


def check_score(findings: Findings, plan: Plan) -> None:
    score, names = plan.evaluation.score, metric_names(plan)
    # The metrics of a user's own learner are not known before the run.
    unlisted = [group for group, learning in plan.learning.items() if learning.statistics is None]
    prefixes = tuple(f"{stage}{group}/" for group in unlisted for stage in ("", "held_out/"))
    if not (score is None or score in names or score.startswith(prefixes)):
        close = nearest(score, names)
        message = f"this run logs no metric `{score}`"
        fix = f"did you mean `{close}`?" if close else "name one of those, or leave it out"
        problem = WRONG_VALUE(message, "eval.score", notes=[f"it logs {listing(names)}"], help=fix)
        is_stored = bool(findings.config.defaults)  # old runs must still load
        findings.add(problem.as_warning() if is_stored else problem)
    elif plan.checkpoint.best and not score_names(plan):
        message = "the best checkpoint needs `eval.score`, since this run has no return"
        findings.add(MISSING_KEY(message, "checkpoint.best", help=f"it logs {listing(names)}"))
    elif plan.checkpoint.best and not plan.evaluation.goal:
        message = f"the best checkpoint needs `eval.goal`, which does not follow from `{score}`"
        fix = "set `eval.goal` to `max` or `min`"
        findings.add(MISSING_KEY(message, "checkpoint.best", "eval.score", help=fix))
