"""What a run returns."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from shapewright.plan import Plan
from shapewright.tracking import Metrics
from shapewright.tracking.scores import DEFAULT_SCORES, final


@dataclass(frozen=True)
class Result:
    """A run that has finished, or that its callback has stopped."""

    folder: Path
    plan: Plan
    metrics: tuple[Metrics, ...]
    """The lines of `metrics.jsonl`."""
    wandb: str | None
    """The W&B run's URL, or its folder when offline."""
    rank: int = 0
    """Under `torchrun` or Slurm, which process has returned this. Only 0 has written anything."""

    @property
    def score(self) -> float | None:
        """`eval.score`, or the groups' mean of the first figure that all of them have."""
        if name := self.plan.evaluation.score:
            return self.final(name)
        for form in DEFAULT_SCORES:
            found = [self.final(form.format(group)) for group in self.plan.scored_groups]
            if None not in found:
                return fmean(each or 0 for each in found)
        return None

    def final(self, name: str) -> float | None:
        infos = self.plan.env.metrics if self.plan.env else ()
        return final(self.metrics, name, self.plan.groups, infos)
