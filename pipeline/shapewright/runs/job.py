"""Trains one run: builds its Trainer, drives the training loop, and records the outcome."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from shapewright import machine
from shapewright.checker.findings import UNUSED
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.fault import DivergedError
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import HEALTH_CODES, NO_INFO, STALE_GRAPH
from shapewright.outputs import Output
from shapewright.runs.archive import RunArchive
from shapewright.runs.compatibility import dataset_changed, refuse_differences
from shapewright.runs.distributed.local_followers import followers_of
from shapewright.runs.folder import Outcome, RunFolder, RunWarning
from shapewright.runs.history import History
from shapewright.runs.importing import runtime_imported
from shapewright.runs.loggers import tensorboard_for, wandb_for
from shapewright.runs.planning import CheckedConfig, check_for_run
from shapewright.runs.redaction import without_secrets
from shapewright.runs.result import Result
from shapewright.runs.signals import DeferredSignals
from shapewright.runs.source_runs import load_source_runs, named_runs
from shapewright.tracking import JsonlSink, Metrics, Sink, Tracker
from shapewright.tracking.run_files import video_path
from shapewright.tracking.scores import SAMPLED
from shapewright.watchdog import Abandoned, abandoning_calls

if TYPE_CHECKING:
    from shapewright.dataset.frames import Dataset
    from shapewright.learning.trainer import Trainer
    from shapewright.runs.distributed.protocol import Followers

Callback = Callable[[Metrics], object]
"""Receives each iteration's metrics, and returns true to stop the run."""
_clock_starts = [machine.IMPORTED]
"""The time of our import, from which the process's first run is timed. Empty after that run."""


class Hooks(NamedTuple):
    """Where a run reports to its caller: a warning handler, extra loggers, and a callback."""

    warn: Warn
    sinks: Sequence[Sink] = ()
    callback: Callback | None = None


class Job:
    """Trains a new or resumed run. The caller has written its config, and has locked its folder."""

    def __init__(
        self, folder: RunFolder, checked: CheckedConfig, hooks: Hooks, command: Sequence[str] = ()
    ) -> None:
        """`command` is the command line of a resume, and empty for a new run."""
        self._start_time = _clock_starts.pop() if _clock_starts else time.monotonic()
        self._config, self._plan, self._verdict = checked
        self._warn, self._sinks, self._callback = hooks
        self._folder, self._resume_command = folder, command
        self._stored_plan, self._history = folder.plan(), History(folder.path)
        self._records_failures = self._stored_plan is None
        """Whether to write an error to `outcome.json`. False until a resume is accepted."""
        self._can_film = bool(self._plan.evaluation.video)

    def train(self) -> Result:
        # The inner block records a failure at once, since a launcher may not wait for W&B to close.
        with self._recording_failure(), ExitStack() as cleanup, self._recording_failure():
            result = self._train(cleanup)
        if self._history.frames < result.plan.total_frames:
            self._folder.write_outcome(self._outcome(), status="stopped")
            return result
        if result.score is None and (name := result.plan.evaluation.score):
            message = f"the run has no score, since its last iteration has no `{name}`"
            self._warn(self._config.locate(UNUSED(message, "eval.score")))
        sampled = result.metrics[-1].get(SAMPLED)
        scores = {"score": result.score, "sampled": None if sampled is None else bool(sampled)}
        self._folder.write_outcome(self._outcome(), status="finished", **scores)
        return result

    def _train(self, cleanup: ExitStack) -> Result:
        folder, config, warn = self._folder, self._config, self._warn
        followers = cleanup.enter_context(followers_of(self._plan))
        if followers.rendezvous:  # its watchdog thread may have to end this process
            followers.rendezvous.note_failure = self._record_failure
        data = self._load_dataset(cleanup)
        plan, dataset_digest = self._plan, None if data is None else data.digest()
        if self._stored_plan:
            refuse_differences(self._stored_plan, plan)
        with runtime_imported():
            from shapewright.learning.trainer import Trainer
            from shapewright.runs.checkpointer import Checkpointer

        self._checkpointer = Checkpointer(folder, plan, self._history, dataset_digest, warn)
        checkpoint, local_plan = self._checkpointer.restore(self._stored_plan, data)
        self._start_time -= self._history[-1]["seconds"] if self._history else 0
        self._archive, outcome = RunArchive(folder, config), folder.outcome()
        runs = named_runs(plan.all_fixed_policies, None if checkpoint else plan.init)
        source_runs = load_source_runs(config, runs, local_plan.device, warn, into=self._archive)
        tensorboard = tensorboard_for(folder, self._verdict)

        self._records_failures = True
        folder.remove_error()
        if self._resume_command and (self._stored_plan or config.value("code") == "current"):
            self._archive.resume(self._resume_command, self._history.frames)
        self._archive.write_config(plan, dataset_digest)
        folder.write_outcome(self._outcome(), status="running")
        local_plan = self._archive.with_copy(local_plan)

        wandb = wandb_for(folder, outcome, self._verdict, warn)
        sinks = [JsonlSink(folder.path), *filter(None, [wandb, tensorboard]), *self._sinks]
        tracker = Tracker(sinks, warn)
        tracker.open(without_secrets(plan), self._history)
        cleanup.push(lambda error_type, *_: tracker.close(failed=error_type is not None))
        trainer = Trainer(
            local_plan.per_process(),
            tracker,
            folder.path,
            saved=followers.start(local_plan, folder.path, checkpoint, source_runs),
            data=data,
            source_runs=source_runs,
            warn=self._warn_in_training,
        )
        with (
            DeferredSignals(folder.path) as signals,
            signals.refusing_exit(),
            abandoning_calls(lambda: not followers and signals.will_stop()),
        ):
            try:
                self._loop(cleanup.enter_context(trainer), tracker, signals, followers)
            except Abandoned:  # while the envs were being built, so there is nothing to save
                signals.handle(lambda: None)
                raise
        location = wandb.location if wandb and wandb not in tracker.broken else None
        return Result(
            folder.path, plan, tuple(self._history), location, warnings=folder.outcome().warnings
        )

    def _warn_in_training(self, diagnostic: Diagnostic) -> None:
        """Shows a warning. One that casts doubt on the run's results also goes into its outcome."""
        if diagnostic.code in (*HEALTH_CODES, NO_INFO.id, STALE_GRAPH.id):
            outcome = self._folder.outcome()
            if any(
                (old.code, old.keys) == (diagnostic.code, diagnostic.keys)
                for old in outcome.warnings
            ):
                return  # it was given before the run was resumed
            warning = RunWarning(
                **{name: getattr(diagnostic, name) for name in RunWarning.model_fields}
            )
            self._try(
                partial(self._folder.write_outcome, outcome, warnings=(*outcome.warnings, warning))
            )
        self._warn(self._config.locate(diagnostic))

    def _film(self, trainer: "Trainer", tracker: Tracker, frames: int) -> None:
        """Films an episode into `videos/`, and logs it. After a failure, the run films no more."""
        try:
            gif, _ = trainer.evaluator.film(trainer.learners)
            (video := Output(video_path(self._folder.path, frames), "video")).write(gif)
        except Fault as fault:
            self._can_film = False
            for error in fault.diagnostics:
                self._warn(self._config.locate(replace(error, keys=("eval.video",)).as_warning()))
        else:
            tracker.video(video.path, frames)

    def _load_dataset(self, cleanup: ExitStack) -> "Dataset | None":
        """Loads an offline run's dataset, and plans the run again with the dataset's real size."""
        if not (dataset := self._plan.dataset):
            return None
        with runtime_imported():
            from shapewright.dataset.loading import loaded

        specs = self._plan.specs("env")
        data = cleanup.enter_context(loaded(dataset.source, specs, self._folder.path))
        stored = self._stored_plan.dataset if self._stored_plan else None
        if stored and stored.steps != len(data):
            raise dataset_changed(f"it had {stored.steps:,} steps, and has {len(data):,}")
        self._plan = check_for_run(self._config, len(data)).plan
        return data

    def _loop(
        self, trainer: "Trainer", tracker: Tracker, signals: DeferredSignals, followers: "Followers"
    ) -> None:
        """Trains to the end, logging each iteration, saving checkpoints and handling signals."""
        followers.barrier()
        plan, history, best = self._plan, self._history, self._checkpointer.best
        progress = trainer.learners.progress
        self._try(self._archive.add_late_imports)
        if best:
            best.rescore(trainer, history, self._stored_plan)

        def save() -> None:
            if self._checkpointer.save(trainer, followers):
                self._try(self._archive.add_late_imports)
            if best:
                best.flush()

        save_once = cache(lambda: self._try(save))

        def before_step() -> None:
            if progress.frames == plan.total_frames:
                save_once()  # so that a crash in the last evaluation cannot lose the training
            signals.handle(save)

        try:  # with several processes, a checkpoint can be saved only between iterations
            for metrics in trainer.train(followers.raise_if_failed if followers else before_step):
                if followers.gather_reports(trainer.trace.warn):
                    signals.request_stop()
                frames, seconds = metrics["frames"], round(time.monotonic() - self._start_time, 3)
                history.append({"frames": frames, "seconds": seconds, **metrics})
                if self._can_film and plan.interval_elapsed(int(frames), plan.evaluation.video):
                    with followers.detached():
                        self._film(trainer, tracker, int(frames))
                tracker.metrics(history[-1])
                if best:
                    self._try(partial(best.update, history[-1], trainer))
                with followers.detached():
                    if self._callback and self._callback(dict(history[-1])):
                        break
                if frames < plan.total_frames:
                    signals.handle(save)
                    if plan.interval_elapsed(int(frames), plan.checkpoint.every):
                        self._try(save)
                    followers.broadcast("continue")
        except Abandoned:
            signals.handle(save)
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, DivergedError):
                trainer.roll_back()
            is_mid_update = progress.frames > history.frames and not trainer.unevaluated
            if not (is_mid_update or followers):
                self._try(save)
            raise
        save()
        followers.broadcast("end")

    def _try(self, write: Callable[[], None]) -> None:
        try:
            write()
        except Fault as fault:
            for diagnostic in fault.diagnostics:
                self._warn(diagnostic.as_warning())

    def _outcome(self) -> Outcome:
        fields = {"frames": self._history.frames, "score": None, "sampled": None, "error": None}
        return self._folder.outcome().model_copy(update=fields)

    def _record_failure(self, error: BaseException) -> None:
        self._folder.write_failure(self._outcome(), error)

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            with self._config.locating():
                yield
        except BaseException as error:
            if self._records_failures:
                self._record_failure(error)
            raise
