"""The Result that a run returns."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from shapewright.plan import Plan
from shapewright.runs.folder import RunWarning
from shapewright.tracking import Metrics
from shapewright.tracking.scores import DEFAULT_SCORES, final


@dataclass(frozen=True)
class Result:
    """A run that has finished, or that its callback has stopped."""

    folder: Path
    plan: Plan
    metrics: tuple[Metrics, ...]
    """A dict of metrics for each iteration, as in `metrics.jsonl`."""
    wandb: str | None
    """The W&B run's URL, or its folder when offline."""
    rank: int = 0
    """Under `torchrun` or Slurm, this process's rank. Only rank 0 writes files."""
    warnings: tuple[RunWarning, ...] = ()
    """The warnings that the run was not learning, each with a `code`, a `message` and `help`."""

    @property
    def score(self) -> float | None:
        """The last value of the metric `eval.score`. By default, the groups' mean final return."""
        if name := self.plan.evaluation.score:
            return self.final(name)
        for template in DEFAULT_SCORES:
            scores = [self.final(template.format(group)) for group in self.plan.scored_groups]
            if None not in scores:
                return fmean(score or 0 for score in scores)
        return None

    def final(self, name: str) -> float | None:
        infos = self.plan.env.metrics if self.plan.env else ()
        return final(self.metrics, name, self.plan.groups, infos)
