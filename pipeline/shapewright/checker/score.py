"""A run's score: its metrics, whether to maximise it, and when it is measured."""

import re

from shapewright.checker.findings import Findings
from shapewright.checker.metrics import metric_names
from shapewright.checker.opponents import PolicyAssignment
from shapewright.checker.reading import MISSING_KEY, WRONG_VALUE
from shapewright.checker.sections import CheckpointSection, EvalSection
from shapewright.diagnostics import listing
from shapewright.diagnostics.wording import nearest
from shapewright.plan import EvalPlan, Goal, Plan
from shapewright.tracking.scores import DEFAULT_SCORES

_GOALS: dict[Goal, str] = {"max": "return|accuracy|win_rate", "min": "loss_.*|action_error"}


def natural_goal(score: str | None) -> Goal | None:
    """Infers from a metric's name whether to maximise or minimise it. None if that is unclear."""
    metric = (score or "return").rpartition("/")[2]
    return next((goal for goal, names in _GOALS.items() if re.fullmatch(names, metric)), None)


def plan_evaluation(
    section: EvalSection, checkpoint: CheckpointSection, seats: PolicyAssignment, episodes: int
) -> EvalPlan:
    """Fills in the defaults of `eval`. With `checkpoint.best`, every checkpoint is evaluated."""
    selects_by_eval = checkpoint.best and (section.score or "eval/").startswith("eval/")
    derived = {
        "episodes": episodes,
        "every": section.every or (checkpoint.every if selects_by_eval else None),
        "goal": section.goal or natural_goal(section.score),
        "policies": seats.in_evaluation,
        "rotates": seats.rotates,
        "replaced": seats.replaced,
    }
    return EvalPlan(**section.model_dump() | derived)


def score_names(plan: Plan) -> list[str]:
    """Returns the metrics whose mean is the score. There may be none."""
    if plan.evaluation.score:
        return [plan.evaluation.score]
    logged = set(metric_names(plan))
    forms = ([form.format(group) for group in plan.scored_groups] for form in DEFAULT_SCORES)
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
