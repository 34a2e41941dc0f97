"""Restores and saves a run's checkpoints: the newest ones, and the one with the best score."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import filterfalse
from statistics import fmean
from typing import Any

from shapewright.backend import checkpoints
from shapewright.backend.devices import for_this_machine
from shapewright.backend.tensors import cloned
from shapewright.checker.metrics import score_names
from shapewright.dataset.frames import Dataset
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import CHECKPOINT_FAILED
from shapewright.learning.learners import load_learners
from shapewright.learning.trainer import Trainer
from shapewright.outputs import Output
from shapewright.plan import Plan
from shapewright.runs.compatibility import dataset_changed
from shapewright.runs.distributed.protocol import Followers
from shapewright.runs.folder import RunFolder
from shapewright.runs.history import History
from shapewright.runs.locking import foreign_file
from shapewright.tracking import Metrics
from shapewright.tracking.run_files import METRICS, is_checkpoint, list_checkpoints


class Checkpointer:
    """Saves and restores a run's checkpoints, together with the metrics logged up to each."""

    def __init__(
        self, folder: RunFolder, plan: Plan, history: History, digest: int | None, warn: Warn
    ) -> None:
        self._folder, self._history, self._warn = folder, history, warn
        self._plan, self._dataset_digest = plan, digest
        self.best = BestCheckpoint(folder, plan) if plan.checkpoint.best else None
        self._last_saved: tuple[int, int] | None = None
        """The frames and the number of metric lines in the last checkpoint."""

    def restore(
        self, stored_plan: Plan | None, data: Dataset | None
    ) -> tuple[dict[str, Any] | None, Plan]:
        """Returns the newest intact checkpoint or None, and the Plan for this machine's device."""
        folder, local_plan = self._folder, self._plan
        others = list(filterfalse(is_checkpoint, list_checkpoints(folder.checkpoints)))
        frames = folder.outcome().frames
        # A file numbered beyond the run's progress is the user's, and no damaged checkpoint.
        if others and int(others[-1].stem) > max(frames, self._history.frames_on_disk()):
            raise foreign_file(others[-1])
        newest = checkpoints.newest(folder.checkpoints, self._warn, tidy=True)
        if checkpoint := newest[1] if newest else None:
            local_plan = for_this_machine(self._plan, stored_plan, self._warn)
            digest = checkpoint["dataset"]
            if digest != self._dataset_digest and not (data and data.had_digest(digest)):
                raise dataset_changed("it has as many steps as it had, but other values")
            load_learners(local_plan, checkpoint["team"])  # refuses bad weights before any change
            self._history.restore(checkpoint, self._warn)
            self._last_saved = checkpoint["team"]["frames"], len(self._history)
        if self.best:
            self.best.restore(is_resuming=stored_plan is not None)
        if stored_plan and not checkpoint:
            self._start_over()
        return checkpoint, local_plan

    def _start_over(self) -> None:
        """Prepares to retrain a run without checkpoints: backs up its metrics and warns."""
        message = f"`{self._folder.path}` has no checkpoint"
        if (outcome := self._folder.outcome()).status == "finished":
            raise Fault(CHECKPOINT_FAILED(message, help="start a new run in another folder"))
        notes = []
        if frames := self._history.frames_on_disk():
            with suppress(FileNotFoundError):
                log = self._folder.path / METRICS
                backup = Output(log.with_stem(f"metrics-until-{frames}"), outcome.wandb_id)
                (backup := backup.or_numbered()).write(log.read_bytes())
                notes.append(f"its metrics so far are kept as `{backup.path.name}`")
        message += ", so its run starts over"
        self._warn(CHECKPOINT_FAILED(message, notes=notes).as_warning())

    def save(self, trainer: Trainer, followers: Followers) -> bool:
        """Writes a checkpoint unless the last one is up to date. Returns whether it wrote one."""
        frames = trainer.learners.progress.frames
        lines = self._history.count_until(frames)
        if self._last_saved == (frames, lines):
            return False
        followers.broadcast("save")
        state = trainer.state_dict() | {"metric_lines": lines, "dataset": self._dataset_digest}
        self._history.commit(lines)
        checkpoints.save(self._folder.checkpoints, frames, state, self._plan.checkpoint.keep)
        self._last_saved = frames, lines
        return True


class BestCheckpoint:
    """The file `checkpoints/best.pt`, which holds a policy, its score and how that was measured."""

    def __init__(self, folder: RunFolder, plan: Plan) -> None:
        self._folder, self._plan = folder, plan
        self._path = folder.checkpoints / "best.pt"
        self._names, self._sign = score_names(plan), -1 if plan.evaluation.goal == "min" else 1
        self._best: dict[str, Any] = {}
        self._is_written = True

    def restore(self, *, is_resuming: bool) -> None:
        """Reads `best.pt` when resuming. Raises a Fault if the file is not this run's."""
        if self._path.exists() or self._path.is_symlink():
            try:
                self._best = checkpoints.read(self._path) if is_resuming else {}
            except Fault:
                raise foreign_file(self._path) from None
            if "score" not in self._best:
                raise foreign_file(self._path)

    def rescore(
        self, trainer: Trainer, history: Sequence[Metrics], stored_plan: Plan | None
    ) -> None:
        """Scores `best.pt` again if a resume has changed the metric, the opponents or the code.

        The old file is kept as `best-FRAMES.pt`, as the next best may be worse by the old metric.
        """
        provenance = self._folder.provenance()
        code = provenance.code_digest if provenance else None
        self._measure = _measure(self._plan, code)
        # Version 0.2 stored no measure, so it is derived from the stored Plan.
        fallback = stored_plan and _measure(stored_plan, code)
        if not self._best or self._best.get("measure", fallback) == self._measure:
            return
        state = self._best["team"]
        path = self._path.with_stem(f"best-{state['frames']}")
        backup = Output(path, repr(self._best["score"])).or_numbered()
        backup.write(self._path.read_bytes())
        metrics = next((line for line in history if line["frames"] == state["frames"]), {})
        metrics = {name: value for name, value in metrics.items() if not name.startswith("eval/")}
        if any(name.startswith("eval/") for name in self._names):
            evaluation = trainer.evaluate_earlier(state)
            metrics, state = evaluation.metrics, {**state, "sampled": evaluation.sampled}
        self._replace(state, score := self._score(metrics))
        outcome = "has no such score" if score is None else f"scores {score:.4g}"
        note = f"`best.pt` now {outcome}, and was saved as `{backup.path.name}`"
        trainer.trace.note(f"The score has changed: {note}.")

    def update(self, metrics: Metrics, trainer: Trainer) -> None:
        """Saves the learners if this iteration's score is at least as good as the best so far."""
        score, best = self._score(metrics), self._best.get("score")
        if score is not None and (best is None or self._sign * (score - best) >= 0):
            self._replace(cloned(trainer.learners.state_dict()), score)

    def flush(self) -> None:
        """Writes the best policy if it is not on disk yet, for example after a failed write."""
        if not self._is_written:
            checkpoints.write(self._path, self._best)
            self._is_written = True

    def _replace(self, state: Any, score: float | None) -> None:
        self._best = {"team": state, "score": score, "measure": self._measure}
        self._is_written = False
        self.flush()

    def _score(self, metrics: Metrics) -> float | None:
        is_logged = all(name in metrics for name in self._names)
        return fmean(metrics[name] for name in self._names) if is_logged else None


def _measure(plan: Plan, code: str | None) -> str:
    """Returns the evaluation settings and `code` digest as text. Scores compare if it is equal."""
    parts: list[object] = [plan.evaluation.model_dump(exclude={"every", "video", "tasks"}), code]
    if (
        task := (plan.evaluation.score or "").removeprefix("eval/").partition("/")[0]
    ) in plan.evaluation.tasks:
        parts.append(plan.config["eval"]["tasks"][task])
    if env := plan.env:
        score = plan.evaluation.score or ""
        infos = [metric for metric in env.info_metrics if score.endswith(f"/{metric.name}")]
        parts += [env.sides, env.outcome, env.individual_rewards, env.source.habits, infos]
    return repr(parts)
