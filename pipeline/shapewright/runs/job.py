"""One training job: its logs, checkpoints and signals, in a folder that is locked."""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import TYPE_CHECKING

from shapewright import machine
from shapewright.checker import Verdict
from shapewright.checker.counts import UNUSED
from shapewright.config import Config
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import CHECKPOINT_FAILED, NOT_FINITE
from shapewright.outputs import Output
from shapewright.plan import Plan
from shapewright.runs.archive import Keeper
from shapewright.runs.best_checkpoint import BestCheckpoint
from shapewright.runs.compatibility import other_dataset, refuse_differences
from shapewright.runs.distributed.leader import Followers, followers_of
from shapewright.runs.folder import Outcome, RunFolder
from shapewright.runs.history import History
from shapewright.runs.importing import runtime_imported
from shapewright.runs.locking import foreign_file
from shapewright.runs.loggers import tensorboard_for, wandb_for
from shapewright.runs.planning import check_for_run
from shapewright.runs.redaction import without_secrets
from shapewright.runs.result import Result
from shapewright.runs.signals import Signals
from shapewright.runs.source_runs import borrow, named_runs
from shapewright.tracking import JsonlSink, Metrics, Sink, Tracker
from shapewright.tracking.checkpoint_files import is_checkpoint, listed
from shapewright.tracking.jsonl import METRICS
from shapewright.tracking.scores import SAMPLED
from shapewright.watchdog import Abandoned, abandoning_calls

if TYPE_CHECKING:
    from shapewright.learning.trainer import Trainer

Callback = Callable[[Metrics], object]
"""Is given each iteration's metrics, and returns true to stop the run."""
_clock_starts = [machine.IMPORTED]
"""The first run of a process counts its start-up. A later one starts its own clock."""


class Job:
    """The training of one run. The caller holds the folder's lock, and the folder has begun."""

    def __init__(
        self,
        folder: RunFolder,
        warn: Warn,
        sinks: Sequence[Sink] = (),
        callback: Callback | None = None,
        command: Sequence[str] = (),
    ) -> None:
        """`command` is recorded if the job resumes a run that had started."""
        self._started = _clock_starts.pop() if _clock_starts else time.monotonic()
        self._folder, self._warn, self._sinks = folder, warn, sinks
        self._callback, self._command = callback, command
        self._history = History(folder.path)
        self._saved: tuple[int, int] | None = None
        """How many frames the last checkpoint has, and how many lines of metrics."""
        self._digest: int | None = None
        self._best: BestCheckpoint | None = None
        self._has_started = False

    def train(self, config: Config, verdict: Verdict) -> Result:
        """Trains the run, and notes in its folder how it has ended."""
        earlier = self._folder.plan()
        noting = partial(self._noting_failure, config, is_new=earlier is None)
        # Also before the clean-up, since a launcher may not wait for W&B to close.
        with noting(), ExitStack() as cleanup, noting():
            result = self._train(config, verdict, earlier, cleanup)
        if self._frames < result.plan.total_frames:
            self._folder.note(self._news(), status="stopped")
            return result
        if result.score is None and (name := result.plan.evaluation.score):
            message = f"the run has no score, since its last iteration has no `{name}`"
            self._warn(config.locate(UNUSED(message, "eval.score")))
        sampled = result.metrics[-1].get(SAMPLED)
        news = {"score": result.score, "sampled": None if sampled is None else bool(sampled)}
        self._folder.note(self._news(), status="finished", **news)
        return result

    def _train(
        self, config: Config, verdict: Verdict, earlier: Plan | None, cleanup: ExitStack
    ) -> Result:
        plan, data = verdict.plan, None
        assert plan is not None
        followers = cleanup.enter_context(followers_of(plan))
        followers.if_leader_hangs(lambda error: note_end(self._folder, self._news(), error))
        if plan.dataset:
            with runtime_imported():
                from shapewright.dataset.loading import loaded

            load = loaded(plan.dataset.source, plan.specs("env"), self._folder.path)
            data = cleanup.enter_context(load)
            self._digest = data.digest()
            if earlier and earlier.dataset and earlier.dataset.steps != len(data):
                raise other_dataset(
                    f"it had {earlier.dataset.steps:,} steps, and has {len(data):,}"
                )
            plan = check_for_run(config, len(data)).plan
            assert plan is not None
        if earlier:
            refuse_differences(earlier, plan)
        with runtime_imported():
            from shapewright.backend import checkpoints
            from shapewright.backend.devices import for_this_machine
            from shapewright.learning.learners import load_learners
            from shapewright.learning.trainer import Trainer

        self._refuse_foreign_checkpoints()
        saved, here = None, plan
        if found := checkpoints.newest(self._folder.checkpoints, self._warn, tidy=True):
            saved, here = found[1], for_this_machine(plan, earlier, self._warn)
            if saved["dataset"] != self._digest and not (
                data and data.had_digest(saved["dataset"])
            ):
                raise other_dataset("it has as many steps as it had, but other values")
            load_learners(here, saved["team"])  # refuses other weights before the folder changes
            self._history.restore(saved, self._warn)
            self._saved = saved["team"]["frames"], len(self._history)
            self._started -= self._history[-1]["seconds"] if self._history else 0
        if plan.checkpoint.best:
            self._best = BestCheckpoint(self._folder, plan, earlier)
        if earlier and not saved:
            self._start_over()
        self._keeper, outcome = Keeper(self._folder, config), self._folder.outcome()
        runs = named_runs(plan.fixed_policies, None if saved else plan.init)
        borrowed = borrow(config, runs, here.device, self._warn, into=self._keeper)
        tensorboard = tensorboard_for(self._folder, verdict)
        self._has_started = True
        self._folder.remove_error()
        if self._command and (earlier or config.value("code") == "current"):
            self._keeper.resume(self._command, self._frames)
        self._keeper.keep(plan, self._digest)
        self._folder.note(self._news(), status="running")
        here = self._keeper.with_copy(here)

        wandb = wandb_for(self._folder, outcome, verdict, self._warn)
        logs = [JsonlSink(self._folder.path), *filter(None, [wandb, tensorboard]), *self._sinks]
        tracker = Tracker(logs, self._warn)
        tracker.open(without_secrets(plan), self._history)
        cleanup.push(lambda kind, *_: tracker.close(failed=kind is not None))
        trainer = Trainer(
            here.per_process(),
            tracker,
            self._folder.path,
            saved=followers.start(here, self._folder.path, saved, borrowed),
            data=data,
            borrowed=borrowed,
            warn=lambda warning: self._warn(config.locate(warning)),
        )
        with (
            Signals(self._folder.path) as signals,
            signals.refusing_exit(),
            abandoning_calls(lambda: not followers and signals.is_to_stop()),
        ):
            try:
                self._iterate(cleanup.enter_context(trainer), plan, tracker, signals, followers)
            except Abandoned:  # while the envs were made, so there is nothing to save
                signals.attend(lambda: None)
                raise
        location = wandb.location if wandb and wandb not in tracker.broken else None
        return Result(self._folder.path, plan, tuple(self._history), location)

    def _start_over(self) -> None:
        message = f"`{self._folder.path}` has no checkpoint"
        if (outcome := self._folder.outcome()).status == "finished":
            raise Fault(CHECKPOINT_FAILED(message, help="start a new run in another folder"))
        notes = []
        if frames := self._history.frames_on_disk():
            with suppress(FileNotFoundError):
                log = self._folder.path / METRICS
                kept = Output(log.with_stem(f"metrics-until-{frames}"), outcome.wandb_id)
                (kept := kept.or_numbered()).write(log.read_bytes())
                notes.append(f"its metrics so far are kept as `{kept.path.name}`")
        self._warn(
            CHECKPOINT_FAILED(f"{message}, so its run starts over", notes=notes).as_warning()
        )

    def _refuse_foreign_checkpoints(self) -> None:
        """A file named after frames that the run has not reached cannot be a damaged checkpoint."""
        others = [path for path in listed(self._folder.checkpoints) if not is_checkpoint(path)]
        frames = self._folder.outcome().frames
        if others and int(others[-1].stem) > max(frames, self._history.frames_on_disk()):
            raise foreign_file(others[-1])

    def _iterate(
        self,
        trainer: "Trainer",
        plan: Plan,
        tracker: Tracker,
        signals: Signals,
        followers: Followers,
    ) -> None:
        """With followers, a run can be saved only between iterations, when all of them listen."""
        from shapewright.backend import checkpoints

        followers.meet()
        progress, best = trainer.learners.progress, self._best
        self._try(self._keeper.add_late_modules)
        if best:
            best.rescore(trainer, self._history)

        def save() -> None:
            lines = self._history.count_until(progress.frames)
            if self._saved != (progress.frames, lines):
                followers.tell("save")
                state = trainer.state_dict() | {"metric_lines": lines, "dataset": self._digest}
                self._history.commit(lines)
                checkpoints.save(
                    self._folder.checkpoints, progress.frames, state, plan.checkpoint.keep
                )
                self._saved = progress.frames, lines
                self._try(self._keeper.add_late_modules)
            if best:
                best.flush()

        @cache
        def save_the_training() -> None:
            self._try(save)

        def before_step() -> None:
            if progress.frames == plan.total_frames:
                save_the_training()  # so that no crash in the last evaluation can lose it
            signals.attend(save)

        try:
            for metrics in trainer.train(followers.require_all if followers else before_step):
                if followers.hear(trainer.trace.warn):
                    signals.ask_to_stop()
                frames, seconds = metrics["frames"], round(time.monotonic() - self._started, 3)
                self._history.append({"frames": frames, "seconds": seconds, **metrics})
                tracker.metrics(self._history[-1])
                if best:
                    self._try(partial(best.consider, self._history[-1], trainer))
                with followers.apart():
                    if self._callback and self._callback(dict(self._history[-1])):
                        break
                if frames < plan.total_frames:
                    signals.attend(save)
                    if plan.is_due(int(frames), plan.checkpoint.every):
                        self._try(save)
                    followers.tell("go on")
        except Abandoned:
            signals.attend(save)
            raise
        except (Exception, SystemExit) as error:
            if _has_diverged(error):
                trainer.roll_back()
            is_half_learnt = progress.frames > self._frames and not trainer.unevaluated
            if not (is_half_learnt or followers):
                self._try(save)
            raise
        save()
        followers.tell("end")

    def _try(self, save: Callable[[], None]) -> None:
        try:
            save()
        except Fault as fault:
            for diagnostic in fault.diagnostics:
                self._warn(diagnostic.as_warning())

    @property
    def _frames(self) -> int:
        """Those of the iterations that have been logged."""
        return self._history.frames

    def _news(self) -> Outcome:
        news = {"frames": self._frames, "score": None, "sampled": None, "error": None}
        return self._folder.outcome().model_copy(update=news)

    @contextmanager
    def _noting_failure(self, config: Config, *, is_new: bool) -> Iterator[None]:
        """Writes a failure to `outcome.json`, unless a resume was refused before it started."""
        try:
            with config.locating():
                yield
        except BaseException as error:
            if is_new or self._has_started:
                note_end(self._folder, self._news(), error)
            raise


def _has_diverged(error: BaseException) -> bool:
    causes = error.diagnostics if isinstance(error, Fault) else ()
    return any((each.code, each.key) == (NOT_FINITE.id, "algorithm.lr") for each in causes)


def note_end(folder: RunFolder, outcome: Outcome, error: BaseException) -> None:
    """Notes in the folder that its run was stopped, or why it failed."""
    with suppress(Fault):  # on a full disk, the first error is the one to show
        if not isinstance(error, Exception):
            folder.note(outcome, status="stopped")
            return
        if isinstance(error, Fault):
            first = next(each for each in error.diagnostics if each.severity == "error")
            headline, text = f"{first.code}: {first.message}", f"{error}\n"
        else:
            headline = f"{type(error).__name__}: {error}"
            text = "".join(traceback.format_exception(error))
        folder.note(outcome, status="failed", error=folder.redacted(headline))
        folder.error_file.write(folder.redacted(text).encode(errors="backslashreplace"))
