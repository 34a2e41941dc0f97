"""The metrics that a run will log, and the rule that `eval.score` is one of them."""

from shapewright.checker.findings import Findings
from shapewright.checker.reading import WRONG_VALUE
from shapewright.diagnostics import listing
from shapewright.diagnostics.wording import nearest
from shapewright.plan import Plan

_OF_EPISODES = ("return", "episode_length")


def metric_names(plan: Plan) -> list[str]:
    """Returns the names that the last iteration may have, as far as the algorithms list theirs."""
    names = []
    for group, learning in plan.learning.items():
        losses = [key.removeprefix(f"{group}.") for key in learning.losses]
        names += [f"eval/{group}/{name}" for name in _OF_EPISODES if plan.evaluation.episodes]
        names += [f"{group}/{name}" for name in _OF_EPISODES if not plan.dataset]
        names += [f"{group}/{name}" for name in (*losses, *(learning.statistics or ()))]
        if plan.dataset and plan.dataset.held_out:
            is_continuous = plan.specs("env")[f"{group}.action"].kind == "continuous"
            nearness = "action_error" if is_continuous else "accuracy"
            names += [f"held_out/{group}/{name}" for name in (nearness, *losses)]
    times = ["buffer", "update", *["eval"] * bool(plan.evaluation.episodes)]
    if plan.dataset:
        totals = ("steps", "episodes", "reward_sum", "held_out_steps")
        names += ["updates", *(f"dataset/{name}" for name in totals)]
    else:
        names += ["collect/fps", "collect/episodes", "time/env", "time/policy"]
    return [*names, "frames", "seconds", *(f"time/{name}" for name in times)]


def check_score(findings: Findings, plan: Plan) -> None:
    score, names = plan.evaluation.score, metric_names(plan)
    unlisted = [group for group, each in plan.learning.items() if each.statistics is None]
    prefixes = tuple(f"{stage}{group}/" for group in unlisted for stage in ("", "held_out/"))
    if score is None or score in names or score.startswith(prefixes):
        return
    close = nearest(score, names)
    problem = WRONG_VALUE(
        f"this run logs no metric `{score}`",
        "eval.score",
        notes=[f"it logs {listing(names)}"],
        help=f"did you mean `{close}`?" if close else "name one of those, or leave it out",
    )
    is_stored = bool(findings.config.defaults)  # such a run must still open
    findings.add(problem.as_warning() if is_stored else problem)
