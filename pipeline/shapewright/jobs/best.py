"""Keeps the policy that has had a run's best score."""

from statistics import fmean
from typing import TYPE_CHECKING

from shapewright.checker.score import score_names
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.jobs.folder import RunFolder
from shapewright.plan import Plan
from shapewright.tracking import Metrics

if TYPE_CHECKING:
    from shapewright.runtime.learning.learners import Learners


class BestCheckpoint:
    """The file `checkpoints/best.pt`. It holds its own score, which a resumed run must beat."""

    def __init__(self, folder: RunFolder, plan: Plan, warn: Warn) -> None:
        from shapewright.runtime import checkpoints

        self._path, self._keep = folder.checkpoints / "best.pt", plan.checkpoint.keep
        self._names, self._sign = score_names(plan), -1 if plan.evaluation.goal == "min" else 1
        self._score: float | None = None
        try:
            earlier = checkpoints.read(self._path) if self._path.exists() else {}
        except Fault as fault:
            warn(fault.diagnostics[0].as_warning())
        else:
            self._score = earlier["score"] if earlier.get("of") == self._names else None

    def consider(self, metrics: Metrics, learners: "Learners") -> None:
        """Saves the learners if this iteration has a score, and no earlier one was better."""
        from shapewright.runtime import checkpoints

        if not all(name in metrics for name in self._names):
            return
        score = fmean(metrics[name] for name in self._names)
        if self._score is None or self._sign * (score - self._score) >= 0:
            state = {"team": learners.state_dict(), "score": score, "of": self._names}
            checkpoints.write(self._path, state, self._keep)
            self._score = score
