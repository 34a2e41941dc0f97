"""The training loop, and the building of what it runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import torch
from tensordict import TensorDictBase

from shapewright import machine
from shapewright.acting.collector import Collector, do_nothing
from shapewright.acting.evaluation import (
    Evaluation,
    evaluate,
    evaluation_env,
    evaluation_seed,
)
from shapewright.acting.opponents.pool import SnapshotPool
from shapewright.acting.opponents.seatings import Opponents
from shapewright.backend import collectives, randomness
from shapewright.backend.checkpoints import refusing_mismatch
from shapewright.backend.devices import deferring_checks, device_of
from shapewright.backend.stopwatch import Stopwatch
from shapewright.backend.tensors import cloned
from shapewright.backend.trace import Trace
from shapewright.building import build
from shapewright.dataset.frames import Dataset
from shapewright.dataset.loading import loaded
from shapewright.diagnostics import Fault
from shapewright.diagnostics.module_codes import WRONG_LOSS
from shapewright.diagnostics.record import Warn, ignore
from shapewright.learning import offline
from shapewright.learning.buffer import ShapeSafeBuffer, shares
from shapewright.learning.learners import Learners, load_learners
from shapewright.learning.optimiser import refuse_non_finite, refusing_unaveraged_steps
from shapewright.learning.sampler import BatchSampler
from shapewright.learning.trained import Borrowed
from shapewright.learning.transfer import take_over
from shapewright.learning.trial import require_sound_networks
from shapewright.outputs import Output
from shapewright.plan import InitPlan, Plan
from shapewright.shapes.batches import agent_axes, with_next
from shapewright.shapes.keys import STEPS, nested
from shapewright.targets import using_code_of
from shapewright.tracking import Sink
from shapewright.tracking.scores import OF_EPISODES

TAKEN_OVER = "init.txt"
_SMALL_SAMPLE = 4 * 2**20
"""Below this, more threads gain nothing, and make a seed's results depend on the cores."""


def saved_share(saved: Mapping[str, Any], rank: int, processes: int) -> dict[str, Any]:
    """Returns a checkpoint's state with one process's part of the buffers."""
    with refusing_mismatch():
        return {**saved, "buffers": [shares.share_of(b, rank, processes) for b in saved["buffers"]]}


class Trainer:
    """One process of a run. `with` builds what its Plan names, and `train` runs it.

    `saved` is an earlier `state_dict` to go on from, and `data` the dataset if it is loaded.
    `borrowed` has the runs that `init` and frozen policies name.
    """

    def __init__(
        self,
        plan: Plan,
        sink: Sink,
        folder: Path | None = None,
        *,
        saved: Mapping[str, Any] | None = None,
        data: Dataset | None = None,
        borrowed: Borrowed | None = None,
        warn: Warn = ignore,
    ) -> None:
        self._plan, self._folder, self._saved, self._data = plan, folder, saved, data
        self._borrowed = borrowed or {}
        self._stopwatch = Stopwatch(*[] if plan.dataset else ["env", "policy"], "buffer", "update")
        self.trace = Trace(plan, sink, warn)
        self.buffers: list[ShapeSafeBuffer] = []
        self.samplers: dict[str, BatchSampler] = {}
        self.pool: SnapshotPool | None = None
        self.batch: TensorDictBase
        """The batch that was collected last."""
        self.unevaluated: dict[str, Any] | None = saved.get("unevaluated") if saved else None
        """While an iteration is evaluated: its metrics, and the training's random generators."""
        self._last_sound: dict[str, Any] | None = None
        self._digest: int | None = None
        """The dataset's, if other processes load it too."""

    def train(self, before_step: Callable[[], None] = do_nothing) -> Iterator[dict[str, float]]:
        """Yields each iteration's metrics. `before_step` may save: only the envs are mid-batch."""
        plan, progress = self._plan, self.learners.progress
        collectives.require_alike(device=self.learners.device.type, dataset=self._digest)
        collectives.use_device(self.learners.device)
        self.learners.follow_leader()
        if self.unevaluated:  # the run was saved before an evaluation that never ended
            yield self._evaluated(self.unevaluated["metrics"], before_step)
        while progress.frames < plan.total_frames:
            self._stopwatch.restart("update")
            if not plan.dataset:
                self.batch = self.collector.collect(before_step)
            if collectives.world_size() == 1:  # several save nothing after an error
                self._last_sound = cloned(self.learners.state_dict())
            progress.frames += plan.frames_per_batch
            with refusing_unaveraged_steps():
                metrics = {"frames": progress.frames} | self._store() | self._learn()
            self.trace.flush()
            refuse_non_finite(metrics, progress.frames)
            if self.pool:
                self.pool.update()
            if plan.is_due(progress.frames, plan.evaluation.every):
                metrics = self._evaluated(metrics, before_step)
            yield metrics | self._stopwatch.metrics()

    def _store(self) -> dict[str, float]:
        """Writes the batch, with what each learner adds to it. Returns the data's metrics."""
        plan = self._plan
        if plan.dataset:
            iterations = self.learners.progress.frames // plan.frames_per_batch
            return {"updates": iterations * plan.dataset.updates, **self._dataset_totals}
        for group, learner in self.learners.items():
            for name, tensor in learner.prepare(self.batch).items():
                self.batch.set((group, name), tensor.to(self._storage_device))
        for planned, buffer in zip(plan.buffers, self.buffers, strict=True):
            with self._stopwatch.measure("buffer"):
                keys = map(nested, with_next(planned.specs))
                buffer.extend(self.batch.select(*keys, strict=False))
            self.trace.observe("buffer", buffer.allocated(), planned.specs)
        return self.collector.metrics

    def _learn(self) -> dict[str, float]:
        """Lets each learner update, as `PpoLearner.learn` in `algorithms/ppo_impl.py` does."""
        metrics: dict[str, float] = {}
        taken = {*OF_EPISODES, *(self._plan.env.metrics if self._plan.env else ())}
        for group in self.learners:
            sampler = self.samplers[group]
            with deferring_checks():
                own = self.learners.learn(group, sampler)
            for name, value in own.items():
                if name in taken:
                    message = f"the learner's `{name}` is not logged: episodes have such a metric"
                    self.trace.warn(WRONG_LOSS(message, "algorithm", help="rename it").as_warning())
                else:
                    metrics[f"{group}/{name}"] = value
            if self._plan.dataset:
                metrics |= offline.held_out_metrics(self.learners, group, sampler)
        self.learners.follow_leader()
        parts = collectives.gathered({name: float(value) for name, value in metrics.items()})
        if len(parts) == 1:
            return metrics
        return {name: fmean(part[name] for part in parts if name in part) for name in metrics}

    def _evaluated(
        self, metrics: dict[str, float], before_step: Callable[[], None]
    ) -> dict[str, float]:
        """Returns an iteration's metrics with its evaluation's, if the run has any."""
        policy, options = self.learners.policy, self._plan.evaluation
        if options.episodes:
            self.unevaluated = {"metrics": metrics, "random": randomness.states()}
            with self._stopwatch.measure("eval"):
                before_step()
                seated = policy.against(self._evaluation_seating)
                played = evaluate(seated, sample=options.sample, before_step=before_step)
            metrics, policy.sampled = metrics | played.metrics, played.sampled
        self.unevaluated = None
        return metrics

    def evaluate_earlier(self, state: Mapping[str, Any]) -> Evaluation:
        """Evaluates an earlier state of the learners, in this process alone."""
        with collectives.alone():
            policy = load_learners(self._plan, state, self.trace.warn).policy
            seated = policy.against(self._evaluation_seating)
            return evaluate(seated, sample=self._plan.evaluation.sample)

    def roll_back(self) -> None:
        """Goes back to the weights from before the last update, which were still able to act."""
        if self._last_sound:
            self.learners.load_state_dict(self._last_sound)
            self.unevaluated = None

    def state_dict(self) -> dict[str, Any]:
        """Returns a checkpoint's state. It holds neither a dataset nor an on-policy batch.

        All processes call this together, and the leader gets the whole.
        """
        replays = any(f"{group}.{STEPS}" in self._plan.specs("sample") for group in self.learners)
        steps = replays and not self._plan.dataset
        buffers: list[shares.Snapshot] = [buffer.snapshot(steps=steps) for buffer in self.buffers]
        if steps and collectives.world_size() > 1:
            buffers = [shares.joined(collectives.gathered(own)) for own in buffers]
        return {
            "team": self.learners.state_dict(),  # the name that stored checkpoints have
            "buffers": buffers,
            "random": self.unevaluated["random"] if self.unevaluated else randomness.states(),
            "unevaluated": self.unevaluated,
            "pool": self.pool.state_dict() if self.pool else [],
        }

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.callback(self.trace.flush)
            cleanup.enter_context(using_code_of(self._plan.folders))
            self._build(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def _build(self, cleanup: ExitStack) -> None:
        plan, saved = self._plan, self._saved
        randomness.seed_all(plan.seed)
        is_small = sum(spec.bytes for spec in plan.specs("sample").values()) < _SMALL_SAMPLE
        cleanup.callback(torch.set_num_threads, threads := torch.get_num_threads())
        torch.set_num_threads(1 if is_small else min(threads, machine.cores()))
        if (device := device_of(plan.device)).type == "cuda":
            cleanup.enter_context(torch.cuda.device(device))  # for NCCL and the random generator
        if not saved:
            require_sound_networks(plan, self.trace.warn)
        learners = self.learners = Learners(plan, self.trace)
        learners.require_averaging()
        if saved:
            learners.load_state_dict(saved["team"])
        elif plan.init:
            self._start_from(plan.init)
        self._seat_opponents(saved.get("pool", ()) if saved else ())
        if plan.collector is None:
            self._build_buffers(torch.device("cpu"))
            self._load_dataset()
        else:
            # An env's own state cannot be saved, so a resumed run starts new episodes.
            seed = randomness.derived(plan.seed, learners.progress.frames) if saved else plan.seed
            live = {"policy": learners.policy, "device": learners.device, "seed": seed}
            collector: Collector = build(plan.collector, stopwatch=self._stopwatch, **live)
            self.collector = cleanup.enter_context(closing(collector))
            self._build_buffers(torch.device(collector.env.device or "cpu"))
        if saved:
            with refusing_mismatch():
                for buffer, snapshot in zip(self.buffers, saved["buffers"], strict=True):
                    buffer.restore(snapshot)
            randomness.restore(saved["random"])
        if rank := collectives.rank():
            randomness.seed_all(randomness.derived(plan.seed, learners.progress.frames, 2, rank))
        self._saved = self._data = None
        self._borrowed = {}

    def _start_from(self, init: InitPlan) -> None:
        with randomness.isolated():
            taken = "\n".join(take_over(self.learners, init, self._borrowed[init.loan]))
        self.trace.note(taken)
        if self._folder and not collectives.rank():
            with suppress(Fault):  # like any log
                Output(self._folder / TAKEN_OVER, "init").write(f"{taken}\n".encode())

    def _seat_opponents(self, snapshots: Sequence[Mapping[str, Any]]) -> None:
        plan, opponents = self._plan, Opponents(self._plan, self._borrowed)
        if plan.self_play:
            self.pool = SnapshotPool(self.learners, opponents.open_sides, snapshots)
        if plan.collector:
            self.learners.policy.seating = opponents.seating(self.pool.draw if self.pool else None)
        self._evaluation_seating = (
            opponents.evaluation_seating() if plan.evaluation.episodes else None
        )

    def _build_buffers(self, device: torch.device) -> None:
        self._storage_device, preprocess = device, self.learners.policy.preprocess
        place = {"scratch_dir": self._folder, "storage_device": device}
        for planned in self._plan.buffers:
            buffer = build(planned.recipe, specs=with_next(planned.specs), **place)
            held = agent_axes(planned.specs)  # with any group that only a critic reads
            sampler = BatchSampler(buffer, held, preprocess, self.trace, self._stopwatch)
            self.buffers.append(buffer)
            self.samplers |= dict.fromkeys(planned.groups, sampler)

    def _load_dataset(self) -> None:
        plan, policy = self._plan, self.learners.policy
        assert plan.dataset is not None
        with ExitStack() as cleanup:
            load = loaded(plan.dataset.source, plan.specs("env"), self._folder)
            data = self._data or cleanup.enter_context(load)
            self._digest = data.digest() if collectives.world_size() > 1 else None
            self._dataset_totals = offline.fill(
                data, self.buffers, policy, is_resumed=bool(self._saved)
            )
        if plan.evaluation.episodes:
            evaluated = policy.for_envs(min(plan.envs, plan.evaluation.episodes))
            with evaluation_env(evaluated, evaluation_seed(plan)) as env:
                env.reset()  # an env that is not as declared should not show only at the end
