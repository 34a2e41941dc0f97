"""Keeps the policy that has had a run's best score."""

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from shapewright.checker.score import score_names
from shapewright.diagnostics import Fault
from shapewright.outputs import Output
from shapewright.plan import Plan
from shapewright.runs.folder import RunFolder
from shapewright.runs.locking import foreign_file
from shapewright.tracking import Metrics

if TYPE_CHECKING:
    from shapewright.learning.trainer import Trainer


class BestCheckpoint:
    """The file `checkpoints/best.pt`. It holds its own score, and how that was measured."""

    def __init__(self, folder: RunFolder, plan: Plan, earlier: Plan | None) -> None:
        """Raises a Fault if the file is there and is not this run's. A new run has no `earlier`."""
        from shapewright.backend import checkpoints

        self._folder, self._plan, self._path = folder, plan, folder.checkpoints / "best.pt"
        self._names, self._sign = score_names(plan), -1 if plan.evaluation.goal == "min" else 1
        self._earlier = earlier
        self._best: dict[str, Any] = {}
        self._is_written = True
        if self._path.exists() or self._path.is_symlink():
            try:
                self._best = checkpoints.read(self._path) if earlier else {}
            except Fault:
                raise foreign_file(self._path) from None
            if "score" not in self._best:
                raise foreign_file(self._path)

    def rescore(self, trainer: "Trainer", history: Sequence[Metrics]) -> None:
        """Scores the stored best again if the score, the opponents or the code have changed.

        The file as it was is kept as `best-FRAMES.pt`, since it may now be replaced by a policy
        that is worse in the old sense.
        """
        provenance = self._folder.provenance()
        code = provenance.code_digest if provenance else None
        self._measure = _measure(self._plan, code)
        unrecorded = self._earlier and _measure(self._earlier, code)  # version 0.2 stored none
        if not self._best or self._best.get("measure", unrecorded) == self._measure:
            return
        state = self._best["team"]
        kept = Output(self._path.with_stem(f"best-{state['frames']}"), repr(self._best["score"]))
        (kept := kept.or_numbered()).write(self._path.read_bytes())
        metrics = next((line for line in history if line["frames"] == state["frames"]), {})
        metrics = {name: value for name, value in metrics.items() if not name.startswith("eval/")}
        if any(name.startswith("eval/") for name in self._names):
            evaluation = trainer.evaluate_earlier(state)
            metrics, state = evaluation.metrics, {**state, "sampled": evaluation.sampled}
        self._take(state, score := self._score(metrics))
        outcome = "has no such score" if score is None else f"scores {score:.4g}"
        trainer.trace.note(
            f"The score has changed: `best.pt` now {outcome}, and was saved as `{kept.path.name}`."
        )

    def consider(self, metrics: Metrics, trainer: "Trainer") -> None:
        """Saves the learners if this iteration has a score, and no earlier one was better."""
        from shapewright.backend.tensors import cloned

        score, best = self._score(metrics), self._best.get("score")
        if score is not None and (best is None or self._sign * (score - best) >= 0):
            self._take(cloned(trainer.learners.state_dict()), score)

    def flush(self) -> None:
        """Writes the best policy, unless that has been done. A write may have failed before."""
        from shapewright.backend import checkpoints

        if not self._is_written:
            checkpoints.write(self._path, self._best)
            self._is_written = True

    def _take(self, state: Any, score: float | None) -> None:
        self._best = {"team": state, "score": score, "measure": self._measure}
        self._is_written = False
        self.flush()

    def _score(self, metrics: Metrics) -> float | None:
        is_known = all(name in metrics for name in self._names)
        return fmean(metrics[name] for name in self._names) if is_known else None


def _measure(plan: Plan, code: str | None) -> str:
    """Returns all that a score depends on, apart from the policy."""
    parts: list[object] = [plan.evaluation.model_dump(exclude={"every"}), code]
    if env := plan.env:
        score = plan.evaluation.score or ""
        infos = [each for each in env.info_metrics if score.endswith(f"/{each.name}")]
        parts += [env.sides, env.outcome, env.individual_rewards, env.source.habits, infos]
    return repr(parts)
