"""Where a run's training data comes from: the envs, or a dataset."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase

from shapewright.acting.collector import Collector
from shapewright.acting.opponents.players import Assignment
from shapewright.backend import randomness
from shapewright.backend.collectives import world_size
from shapewright.backend.devices import CPU
from shapewright.backend.stopwatch import Stopwatch
from shapewright.building import build
from shapewright.dataset.frames import Dataset
from shapewright.dataset.loading import loaded
from shapewright.learning import offline
from shapewright.learning.buffer import ShapeSafeBuffer
from shapewright.learning.health import HealthMonitor
from shapewright.learning.learners import Learners
from shapewright.learning.replay import Renormaliser
from shapewright.learning.sampler import BatchSampler
from shapewright.shapes.batches import agent_axes, with_next
from shapewright.shapes.keys import STEPS, nested


class BatchSource(ABC):
    """Fills the buffers from which the learners sample. `samplers` has one sampler per group."""

    stopwatch: Stopwatch
    saves_buffers = False
    """Whether checkpoints include the buffers' contents. True for online off-policy training."""
    digest: int | None = None
    """A hash of the dataset, to check that all processes loaded the same one, or None."""
    renormaliser: Renormaliser | None = None
    health: HealthMonitor

    def collect(self, before_step: Callable[[], None]) -> None:  # noqa: B027 - optional
        """Collects the next iteration's data, calling `before_step` before each env step."""

    @abstractmethod
    def store(self) -> dict[str, float]:
        """Writes the collected data into the buffers. Returns metrics, such as episode returns."""

    def review(self, metrics: Mapping[str, float]) -> None:
        """Warns if this iteration's data, metrics or weights show that the run is not learning."""
        self.health.observe_update(metrics, None)

    def held_out_metrics(self, group: str) -> dict[str, float]:
        """Returns a learner's scores on data that it does not train on."""
        return {}

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Loads the buffers of a checkpoint, and what the health monitor had seen."""
        if "health" in saved:
            self.health.load_state_dict(saved["health"])
        for buffer, snapshot in zip(self.buffers, saved["buffers"], strict=True):
            if self.renormaliser and saved.get("format_version") == 1:
                snapshot = self.renormaliser.migrate(snapshot)
            buffer.restore(snapshot)

    def close(self) -> None:  # noqa: B027 - optional
        """Releases any envs."""

    def _build_buffers(self, learners: Learners, folder: Path | None, device: torch.device) -> None:
        self.buffers: list[ShapeSafeBuffer] = []
        self.samplers: dict[str, BatchSampler] = {}
        for planned in learners.plan.buffers:
            specs = with_next(planned.specs)
            buffer = build(planned.recipe, specs=specs, scratch_dir=folder, storage_device=device)
            groups = agent_axes(planned.specs)  # including any group that only a critic reads
            sampler = BatchSampler(
                buffer,
                groups,
                learners.preprocess,
                learners.trace,
                self.stopwatch,
                self.renormaliser,
                planned.burn_in,
            )
            self.buffers.append(buffer)
            self.samplers |= dict.fromkeys(planned.groups, sampler)


class OnlineSource(BatchSource):
    """Collects one batch from the envs in each iteration."""

    batch: TensorDictBase
    """The `[env, time]` batch that was collected last."""

    def __init__(
        self, learners: Learners, folder: Path | None, assignment: Assignment, *, is_resumed: bool
    ) -> None:
        plan, self._learners = learners.plan, learners
        assert plan.collector is not None
        self.stopwatch = Stopwatch("env", "policy", "buffer", "update")
        self.saves_buffers = any(f"{group}.{STEPS}" in plan.specs("sample") for group in learners)
        # An env's own state cannot be saved, so a resumed run starts new episodes.
        seed = (
            randomness.derive_seed(plan.seed, learners.progress.frames) if is_resumed else plan.seed
        )
        self.health = HealthMonitor(learners)
        if plan.replay:
            self.renormaliser = Renormaliser(learners)
        self.collector: Collector = build(
            plan.collector,
            policy=learners.policy,
            assignment=assignment,
            seed=seed,
            frames=learners.progress.frames,
            device=learners.device,
            trace=learners.trace,
            stopwatch=self.stopwatch,
            compiler=learners.compiler,
            tap=self.renormaliser.tap if self.renormaliser else None,
        )
        try:
            self._build_buffers(learners, folder, self.collector.env.device or CPU)
        except BaseException:
            self.close()
            raise

    def collect(self, before_step: Callable[[], None]) -> None:
        def observe_step() -> None:
            before_step()
            self.health.observe_step(self.collector.rollout.env_values)

        self.collector.advance_to(self._learners.progress.frames)
        self.batch = TensorDict()  # frees the last batch, whose memory the new one can then use
        self.batch = self.collector.collect(observe_step)
        self._learners.statistics = self.collector.transforms.statistics()
        if self.renormaliser:
            self.renormaliser.load_statistics()

    def store(self) -> dict[str, float]:
        """Calls each learner's `prepare` (for advantages, say), and stores the batch."""
        self.health.observe_batch(self.batch)
        self._learners.prepare(self.batch)
        batch = self.renormaliser.to_store(self.batch) if self.renormaliser else self.batch
        for planned, buffer in zip(self._learners.plan.buffers, self.buffers, strict=True):
            with self.stopwatch.measure("buffer"):
                keys = map(nested, with_next(planned.specs))
                buffer.extend(batch.select(*keys, strict=False))
            self._learners.trace.observe("buffer", buffer.allocated(), planned.specs)
        return self.collector.metrics

    def review(self, metrics: Mapping[str, float]) -> None:
        self.health.observe_update(metrics, self.batch)

    def close(self) -> None:
        self.collector.close()


class OfflineSource(BatchSource):
    """Loads a dataset into the buffers once. `data` is the dataset, if it is loaded already."""

    def __init__(
        self, learners: Learners, folder: Path | None, data: Dataset | None, *, is_resumed: bool
    ) -> None:
        plan, self._learners = learners.plan, learners
        assert plan.dataset is not None
        self.stopwatch, self._updates = Stopwatch("buffer", "update"), plan.dataset.updates
        self.health = HealthMonitor(learners)
        self._build_buffers(learners, folder, CPU)
        with ExitStack() as cleanup:
            data = data or cleanup.enter_context(
                loaded(plan.dataset.source, plan.specs("env"), folder)
            )
            self.digest = data.digest() if world_size() > 1 else None
            self._totals = offline.fill(data, self.buffers, learners, is_resumed=is_resumed)

    def store(self) -> dict[str, float]:
        iterations = self._learners.progress.frames // self._learners.plan.frames_per_batch
        return {"updates": iterations * self._updates, **self._totals}

    def held_out_metrics(self, group: str) -> dict[str, float]:
        return offline.held_out_metrics(self._learners, group, self.samplers[group])
