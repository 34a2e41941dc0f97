"""The training loop: collect, store, learn, evaluate."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import torch

from shapewright import machine
from shapewright.acting.evaluation import Evaluation
from shapewright.acting.opponents.assignments import Opponents
from shapewright.acting.rollout import do_nothing
from shapewright.backend import collectives, randomness
from shapewright.backend.checkpoints import refusing_mismatch
from shapewright.backend.devices import device_of
from shapewright.backend.tensors import cloned
from shapewright.backend.trace import Trace
from shapewright.dataset.frames import Dataset
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn, ignore
from shapewright.diagnostics.run_codes import WRONG_LOSS
from shapewright.learning.buffer import shares
from shapewright.learning.evaluator import Evaluator
from shapewright.learning.learners import Learners, SourceRuns, load_learners
from shapewright.learning.optimiser import refuse_non_finite, refusing_unaveraged_steps
from shapewright.learning.self_play import SnapshotPool
from shapewright.learning.sources import BatchSource, OfflineSource, OnlineSource
from shapewright.learning.transfer import load_source_run
from shapewright.learning.trial import require_sound_networks
from shapewright.outputs import Output
from shapewright.plan import InitPlan, Plan
from shapewright.targets import using_code_of
from shapewright.tracking import Sink
from shapewright.tracking.scores import OF_EPISODES

INIT_LOG = "init.txt"
_SMALL_SAMPLE = 4 * 2**20
"""Minibatches below this many bytes train on one thread: as fast, and the same on any machine."""


class Trainer:
    """Trains a Plan in one process. `with Trainer(...)` builds everything, and `train` runs it.

    `saved` is an earlier `state_dict` to resume from, and `data` the dataset if it is loaded.
    `source_runs` has the runs that `init` and frozen policies name.
    """

    learners: Learners
    source: BatchSource

    def __init__(
        self,
        plan: Plan,
        sink: Sink,
        folder: Path | None = None,
        *,
        saved: Mapping[str, Any] | None = None,
        data: Dataset | None = None,
        source_runs: SourceRuns | None = None,
        warn: Warn = ignore,
    ) -> None:
        self._plan, self._folder, self._saved, self._data = plan, folder, saved, data
        self._source_runs = source_runs or {}
        self.trace = Trace(plan, sink, warn)
        self.evaluator = Evaluator(plan, self._source_runs)
        self.pool: SnapshotPool | None = None
        self.unevaluated: dict[str, Any] | None = saved.get("unevaluated") if saved else None
        """The iteration's metrics and RNG state while it is evaluated, so a resume can redo it."""
        self._before_update: dict[str, Any] | None = None

    def train(self, before_step: Callable[[], None] = do_nothing) -> Iterator[dict[str, float]]:
        """Yields each iteration's metrics. Before each env step, `before_step` may save or stop."""
        plan, progress, source = self._plan, self.learners.progress, self.source
        collectives.require_alike(device=self.learners.device.type, dataset=source.digest)
        collectives.use_device(self.learners.device)
        self.learners.follow_leader()  # all processes start from rank 0's weights
        self.learners.compiler.start(plan, self.trace, self.learners.device)
        if self.unevaluated:  # the run was saved during an evaluation
            yield self._with_evaluation(self.unevaluated["metrics"], before_step)
        while progress.frames < plan.total_frames:
            source.stopwatch.restart("update")
            is_warm = all(progress.reached.values())  # any off-policy warm-up is over
            source.collect(before_step)  # online, `Rollout.collect` fills an `[env, time]` batch
            if collectives.world_size() == 1:  # with several, nothing is saved after an error
                self._before_update = cloned(self.learners.state_dict())
            progress.frames += plan.frames_per_batch
            with refusing_unaveraged_steps():
                # `store` calls each learner's `prepare` (GAE, for PPO), then fills the buffers.
                metrics = {"frames": progress.frames} | source.store() | self._learn()
            self.trace.flush()
            self.learners.compiler.end_iteration(is_typical=is_warm)
            refuse_non_finite(metrics, progress.frames)
            source.review(metrics)
            if self.pool:  # self-play's opponents
                self.pool.update()
            if plan.interval_elapsed(progress.frames, plan.evaluation.every):
                metrics = self._with_evaluation(metrics, before_step)
            yield metrics | source.stopwatch.metrics()

    def _learn(self) -> dict[str, float]:
        """Lets each group's learner update. Returns their metrics, averaged over the processes."""
        metrics: dict[str, float] = {}
        reserved = {*OF_EPISODES, *(self._plan.env.metrics if self._plan.env else ())}
        for group in self.learners:
            for name, value in self.learners.learn(group, self.source.samplers[group]).items():
                if name in reserved:
                    message = f"the learner's `{name}` is not logged: episodes have such a metric"
                    self.trace.warn(WRONG_LOSS(message, "algorithm", help="rename it").as_warning())
                else:
                    metrics[f"{group}/{name}"] = value
            metrics |= self.source.held_out_metrics(group)
        self.learners.follow_leader()
        parts = collectives.gathered({name: float(value) for name, value in metrics.items()})
        if len(parts) == 1:
            return metrics
        return {name: fmean(part[name] for part in parts if name in part) for name in metrics}

    def _with_evaluation(
        self, metrics: dict[str, float], before_step: Callable[[], None]
    ) -> dict[str, float]:
        """Evaluates the policy, if the run has evaluations, and adds the results to the metrics."""
        if self._plan.evaluation.episodes:
            self.unevaluated = {"metrics": metrics, "random": randomness.states()}
            with self.source.stopwatch.measure("eval"):
                before_step()
                result = self._evaluate(self.learners, before_step)
            metrics, self.learners.sampled = metrics | result.metrics, result.sampled
        self.unevaluated = None
        return metrics

    def evaluate_earlier(self, state: Mapping[str, Any]) -> Evaluation:
        """Evaluates the weights in a saved `Learners.state_dict`, in this process alone."""
        with collectives.alone():
            return self._evaluate(load_learners(self._plan, state, self.trace.warn), do_nothing)

    def _evaluate(self, learners: Learners, before_step: Callable[[], None]) -> Evaluation:
        sample = self._plan.evaluation.sample
        return self.evaluator.evaluate(learners, sample=sample, before_step=before_step)

    def roll_back(self) -> None:
        """Restores the learners to their state before the last iteration's updates."""
        if self._before_update:
            self.learners.load_state_dict(self._before_update)
            self.unevaluated = None

    def state_dict(self) -> dict[str, Any]:
        """Returns the state for a checkpoint. It holds neither a dataset nor an on-policy batch.

        All processes must call this together. Rank 0 gets the buffers of all.
        """
        steps = self.source.saves_buffers
        buffers: list[shares.Snapshot] = [b.snapshot(steps=steps) for b in self.source.buffers]
        if steps and collectives.world_size() > 1:
            buffers = [shares.merge(collectives.gathered(share)) for share in buffers]
        return {
            "team": self.learners.state_dict(),  # the name that stored checkpoints have
            "buffers": buffers,
            "random": self.unevaluated["random"] if self.unevaluated else randomness.states(),
            "unevaluated": self.unevaluated,
            "health": self.source.health.state_dict(),
            "pool": self.pool.state_dict() if self.pool else [],
        }

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.callback(self.trace.flush)
            cleanup.enter_context(using_code_of(self._plan.folders))
            self._configure_torch(cleanup)
            self._build_learners()
            self.source = cleanup.enter_context(closing(self._build_source()))
            self.evaluator.try_envs(self.learners)
            self._restore()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def _configure_torch(self, cleanup: ExitStack) -> None:
        randomness.seed_all(self._plan.seed)
        is_small = sum(spec.bytes for spec in self._plan.specs("sample").values()) < _SMALL_SAMPLE
        cleanup.callback(torch.set_num_threads, threads := torch.get_num_threads())
        torch.set_num_threads(1 if is_small else min(threads, machine.cores()))
        if (device := device_of(self._plan.device)).type == "cuda":
            cleanup.enter_context(torch.cuda.device(device))  # for NCCL and the random generator

    def _build_learners(self) -> None:
        if not self._saved:
            require_sound_networks(self._plan, self.trace.warn)
        self.learners = Learners(self._plan, self.trace)
        self.learners.require_averaging()
        if self._saved:
            self.learners.load_state_dict(self._saved["team"])
        elif self._plan.init:
            self._initialise_from(self._plan.init)

    def _initialise_from(self, init: InitPlan) -> None:
        with randomness.isolated():
            log = "\n".join(
                load_source_run(self.learners, init, self._source_runs[init.source_key])
            )
        self.trace.note(log)
        if self._folder and not collectives.rank():
            with suppress(Fault):  # a log that cannot be written must not stop the run
                Output(self._folder / INIT_LOG, "init").write(f"{log}\n".encode())

    def _build_source(self) -> BatchSource:
        plan, saved = self._plan, self._saved or {}
        opponents = Opponents(plan, self._source_runs)
        if plan.self_play:
            self.pool = SnapshotPool(self.learners, opponents.open_sides, saved.get("pool", ()))
        if plan.dataset:
            return OfflineSource(self.learners, self._folder, self._data, is_resumed=bool(saved))
        seed = randomness.derive_seed(plan.seed, self.learners.progress.frames, 4)
        assignment = opponents.assignment(self.pool.assign if self.pool else None, seed)
        return OnlineSource(self.learners, self._folder, assignment, is_resumed=bool(saved))

    def _restore(self) -> None:
        """Restores a checkpoint's buffers and random state, and reseeds each rank other than 0."""
        if self._saved:
            with refusing_mismatch():
                self.source.restore(self._saved)
            randomness.restore(self._saved["random"])
        if rank := collectives.rank():
            frames = self.learners.progress.frames
            randomness.seed_all(randomness.derive_seed(self._plan.seed, frames, 2, rank))
        self._saved, self._data, self._source_runs = None, None, {}  # frees their memory


def saved_share(saved: Mapping[str, Any], rank: int, processes: int) -> dict[str, Any]:
    """Returns a checkpoint's state with only one process's part of the buffers."""
    with refusing_mismatch():
        return {**saved, "buffers": [shares.split(b, rank, processes) for b in saved["buffers"]]}
