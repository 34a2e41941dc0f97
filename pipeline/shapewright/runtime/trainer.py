"""The training loop, and the building of what it runs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

import torch
from tensordict import TensorDictBase

from shapewright import machine
from shapewright.building import build
from shapewright.dataset.frames import Dataset
from shapewright.dataset.loading import loaded
from shapewright.plan import Plan
from shapewright.runtime import randomness
from shapewright.runtime.buffer import ShapeSafeBuffer
from shapewright.runtime.checkpoints import refusing_mismatch
from shapewright.runtime.learning import offline
from shapewright.runtime.learning.learners import Learners
from shapewright.runtime.learning.optimiser import refuse_non_finite
from shapewright.runtime.learning.sampler import BatchSampler
from shapewright.runtime.rollout.collector import Collector, do_nothing
from shapewright.runtime.rollout.evaluation import evaluate, evaluation_env
from shapewright.runtime.stopwatch import Stopwatch
from shapewright.runtime.trace import Trace
from shapewright.shapes.batches import with_next
from shapewright.shapes.keys import STEPS, nested
from shapewright.tracking import Sink

_SMALL_SAMPLE = 4 * 2**20
"""Below this, more threads gain nothing, and make a seed's results depend on the cores."""


class Trainer:
    """One run. `with` builds what its Plan names, and `train` runs it.

    `saved` is an earlier `state_dict` to go on from, and `data` the dataset if it is loaded.
    """

    def __init__(
        self,
        plan: Plan,
        sink: Sink,
        folder: Path | None = None,
        *,
        saved: Mapping[str, Any] | None = None,
        data: Dataset | None = None,
    ) -> None:
        self._plan, self._folder, self._saved, self._data = plan, folder, saved, data
        self._stopwatch = Stopwatch(*[] if plan.dataset else ["env", "policy"], "buffer", "update")
        self.trace = Trace(plan, sink)
        self.buffers: list[ShapeSafeBuffer] = []
        self.samplers: dict[str, BatchSampler] = {}
        self.batch: TensorDictBase
        """The batch that was collected last."""

    def train(self, before_step: Callable[[], None] = do_nothing) -> Iterator[dict[str, float]]:
        """Yields each iteration's metrics. `before_step` may save: only the envs are mid-batch."""
        plan, progress = self._plan, self.learners.progress
        while progress.frames < plan.total_frames:
            self._stopwatch.restart("update")
            if plan.dataset:
                progress.frames += plan.frames_per_batch
                updates = progress.frames // plan.frames_per_batch * plan.dataset.updates
                metrics = {"updates": updates, **self._dataset_totals}
            else:
                self.batch = self.collector.collect(before_step)
                progress.frames += plan.frames_per_batch
                self._store(self.batch)
                metrics = self.collector.metrics
            metrics = {"frames": progress.frames} | metrics | self._learn()
            self.trace.flush()
            refuse_non_finite(metrics, progress.frames)
            if plan.evaluation.episodes and plan.is_due(progress.frames, plan.evaluation.every):
                metrics |= self._evaluate()
            yield metrics | self._stopwatch.metrics()

    def _store(self, batch: TensorDictBase) -> None:
        """Lets each learner add what it needs, such as advantages, and writes the buffers."""
        for group, learner in self.learners.items():
            for name, tensor in learner.prepare(batch).items():
                batch.set((group, name), tensor.to(self._storage_device))
        for planned, buffer in zip(self._plan.buffers, self.buffers, strict=True):
            with self._stopwatch.measure("buffer"):
                buffer.extend(batch.select(*map(nested, with_next(planned.specs)), strict=False))
            self.trace.observe("buffer", buffer.allocated(), planned.specs)

    def _learn(self) -> dict[str, float]:
        """Lets each learner update, as `PpoLearner.learn` in `algorithms/ppo_impl.py` does."""
        metrics: dict[str, float] = {}
        for group, learner in self.learners.items():
            sampler = self.samplers[group]
            metrics |= {f"{group}/{name}": value for name, value in learner.learn(sampler).items()}
            if self._plan.dataset:
                metrics |= offline.held_out_metrics(self.learners, group, sampler)
        return metrics

    def _evaluate(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        with self._stopwatch.measure("eval"):
            for group, episodes in evaluate(self.learners.policy).items():
                metrics |= episodes.metrics(f"eval/{group}")
        return metrics

    def state_dict(self) -> dict[str, Any]:
        """Returns a checkpoint's state. It holds neither a dataset nor an on-policy batch."""
        replays = any(key.endswith(STEPS) for key in self._plan.specs("sample"))
        steps = replays and not self._plan.dataset
        return {
            "team": self.learners.state_dict(),  # the name that stored checkpoints have
            "buffers": [buffer.snapshot(steps=steps) for buffer in self.buffers],
            "random": randomness.states(),
        }

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.callback(self.trace.flush)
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
        learners = self.learners = Learners(plan, self.trace)
        if saved:
            learners.load_state_dict(saved["team"])
        if plan.dataset:
            self._build_buffers(torch.device("cpu"))
            self._load_dataset()
        else:
            # An env's own state cannot be saved, so a resumed run starts new episodes.
            seed = randomness.derived(plan.seed, learners.progress.frames) if saved else plan.seed
            collector = Collector(learners.policy, seed, learners.device, self._stopwatch)
            self.collector = cleanup.enter_context(closing(collector))
            self._build_buffers(torch.device(collector.env.device or "cpu"))
        if saved:
            with refusing_mismatch():
                for buffer, snapshot in zip(self.buffers, saved["buffers"], strict=True):
                    buffer.restore(snapshot)
            randomness.restore(saved["random"])
        self._saved = self._data = None

    def _build_buffers(self, device: torch.device) -> None:
        self._storage_device, preprocess = device, self.learners.policy.preprocess
        place = {"scratch_dir": self._folder, "storage_device": device}
        for planned in self._plan.buffers:
            buffer = build(planned.recipe, specs=with_next(planned.specs), **place)
            sampler = BatchSampler(buffer, planned.groups, preprocess, self.trace, self._stopwatch)
            self.buffers.append(buffer)
            self.samplers |= dict.fromkeys(planned.groups, sampler)

    def _load_dataset(self) -> None:
        plan, policy = self._plan, self.learners.policy
        assert plan.dataset is not None
        with ExitStack() as cleanup:
            load = loaded(plan.dataset.source, plan.specs("env"), self._folder)
            data = self._data or cleanup.enter_context(load)
            self._dataset_totals = offline.fill(data, self.buffers, policy)
        if plan.evaluation.episodes:
            with evaluation_env(policy) as env:
                env.reset()  # an env that is not as declared should not show only at the end
