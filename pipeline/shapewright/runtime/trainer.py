"""Builds everything that a Plan names, and runs its iterations."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import torch
from tensordict import TensorDictBase

from shapewright import machine
from shapewright.building import build
from shapewright.dataset.frames import Dataset
from shapewright.dataset.loading import loaded
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import NOT_FINITE
from shapewright.plan import Plan
from shapewright.runtime import randomness
from shapewright.runtime.buffer import ShapeSafeBuffer
from shapewright.runtime.checkpoints import fitting
from shapewright.runtime.envs.batched import batched_env
from shapewright.runtime.envs.placement import training_vector_env
from shapewright.runtime.envs.transforms import load_statistics, statistics_of
from shapewright.runtime.learning import offline
from shapewright.runtime.learning.learner import BatchSampler
from shapewright.runtime.learning.learners import Team
from shapewright.runtime.policies.networks import DIVERGED
from shapewright.runtime.rollout.episodes import Returns
from shapewright.runtime.stopwatch import Stopwatch
from shapewright.runtime.trace import Trace
from shapewright.shapes.batches import with_next
from shapewright.shapes.keys import NEXT, STEPS, nested
from shapewright.tracking import Sink

_SMALL_SAMPLE = 4 * 2**20
"""Below this, more threads gain nothing, and make a seed's results depend on the cores."""


class Trainer:
    """One run. Inside `with`, iterating it trains, and gives each iteration's metrics.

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
        self.trace = Trace(plan, sink)
        self.buffers: list[ShapeSafeBuffer] = []
        self.feeds: dict[str, BatchSampler] = {}
        self._watch = Stopwatch(*[] if plan.dataset else ["env", "policy"], "buffer", "update")
        self.is_at_rest = True
        """Whether the learners and buffers are as the last whole iteration left them."""
        self.while_collecting: Callable[[], None] = lambda: None
        """Is called before each step of the envs, when the run is at rest."""

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.callback(self.trace.flush)
            self._build(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def __iter__(self) -> Iterator[dict[str, float]]:
        plan, progress = self._plan, self.team.progress
        sources = self._samples() if plan.dataset else self._batches()
        while progress.frames < plan.total_frames:
            self._watch.restart("update" if plan.dataset else "env")
            metrics = next(sources)
            self.is_at_rest = False
            progress.frames += plan.frames_per_batch
            metrics = {"frames": progress.frames} | metrics | self._learn()
            self.trace.flush()
            _refuse_non_finite(metrics)
            if plan.evaluation.episodes and plan.is_due(progress.frames, plan.evaluation.every):
                self._watch.switch("eval")
                scores = {g: each.nanmean().item() for g, each in self.team.evaluate().items()}
                metrics |= {f"eval/{g}/return": s for g, s in scores.items() if not math.isnan(s)}
            self.is_at_rest = True
            yield metrics | self._watch.metrics()

    def state_dict(self) -> dict[str, Any]:
        """A dataset is read again, and an on-policy batch never is, so neither is kept."""
        replays = any(key.endswith(STEPS) for key in self._plan.specs("sample"))
        steps = replays and not self._plan.dataset
        return {
            "team": self.team.state_dict(),
            "buffers": [buffer.snapshot(steps=steps) for buffer in self.buffers],
            "random": randomness.states(),
        }

    def _build(self, cleanup: ExitStack) -> None:
        plan, saved = self._plan, self._saved
        randomness.seed_all(plan.seed)
        is_small = sum(spec.bytes for spec in plan.specs("sample").values()) < _SMALL_SAMPLE
        cleanup.callback(torch.set_num_threads, threads := torch.get_num_threads())
        torch.set_num_threads(1 if is_small else min(threads, machine.cores()))
        team = self.team = Team(plan, self.trace)
        if saved:
            team.load_state_dict(saved["team"])
        if plan.dataset:
            self._build_buffers(torch.device("cpu"))
            self._load()
        else:
            self._start_collector(cleanup)
            self._build_buffers(self._place)
        if saved:
            with fitting():
                for buffer, snapshot in zip(self.buffers, saved["buffers"], strict=True):
                    buffer.restore(snapshot)
            randomness.restore(saved["random"])
        self._saved = self._data = None

    def _build_buffers(self, device: torch.device) -> None:
        """Steps are stored where the env gives them."""
        place = {"scratch_dir": self._folder, "storage_device": device}
        for each in self._plan.buffers:
            self.buffers.append(build(each.recipe, specs=with_next(each.specs), **place))
            feed = BatchSampler(
                self.buffers[-1], each.groups, self.team.read, self.trace, self._watch
            )
            self.feeds |= dict.fromkeys(each.groups, feed)

    def _load(self) -> None:
        plan = self._plan
        assert plan.dataset is not None
        with ExitStack() as cleanup:
            load = loaded(plan.dataset.source, plan.specs("env"), self._folder)
            data = self._data or cleanup.enter_context(load)
            self._totals = offline.fill(data, self.buffers, self.team)
        if plan.evaluation.episodes:
            with self.team.playing() as env:
                env.reset()  # an env that is not as declared should not show only at the end

    def _start_collector(self, cleanup: ExitStack) -> None:
        """An env's own state cannot be saved, so a resumed run starts new episodes."""
        plan, team = self._plan, self.team
        assert plan.collector is not None
        seed = randomness.derived(plan.seed, team.progress.frames) if self._saved else plan.seed
        with randomness.apart():
            vector_env = training_vector_env(plan, self.trace, seed, team.device)
            self.env = batched_env(plan, self.trace, seed, vector_env)
        self._place = torch.device(self.env.device or "cpu")
        cleanup.callback(self.env.close, raise_if_closed=False)
        load_statistics(self.env, plan, team.statistics)
        team.policy.register_forward_pre_hook(lambda *_: self.while_collecting())
        team.policy.register_forward_pre_hook(lambda *_: self._watch.switch("policy"))
        team.policy.register_forward_hook(lambda *_: self._watch.switch("env"))
        self.collector = build(plan.collector, create_env_fn=self.env, policy=team.policy)

    def _samples(self) -> Iterator[dict[str, float]]:
        assert self._plan.dataset is not None
        while True:
            done = self.team.progress.frames // self._plan.frames_per_batch
            yield {"updates": (done + 1) * self._plan.dataset.updates} | self._totals

    def _batches(self) -> Iterator[dict[str, float]]:
        plan, step = self._plan, self._plan.specs("env")
        returns = {group: Returns(group, *step[f"{group}.mask"].shape) for group in plan.learning}
        started = time.perf_counter()
        for self.batch in self.collector:  # noqa: B020 - the newest is kept
            metrics = {"collect/fps": plan.frames_per_batch / (time.perf_counter() - started)}
            metrics["collect/episodes"] = int(self.batch.get((NEXT, "done")).sum())
            self._watch.switch("update")
            self.is_at_rest = False
            self.team.statistics = statistics_of(self.env, plan)
            self._store(self.batch)
            scores = {f"{group}/return": each.of(self.batch) for group, each in returns.items()}
            yield metrics | {name: score for name, score in scores.items() if score is not None}
            started = time.perf_counter()

    def _store(self, batch: TensorDictBase) -> None:
        self.trace.observe("collector", batch)
        for group, learner in self.team.learners.items():
            for name, tensor in learner.prepare(batch).items():
                batch.set((group, name), tensor.to(self._place))
        for each, buffer in zip(self._plan.buffers, self.buffers, strict=True):
            with self._watch.on("buffer"):
                buffer.extend(batch.select(*map(nested, with_next(each.specs)), strict=False))
            self.trace.observe("buffer", buffer.allocated(), each.specs)

    def _learn(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for group, learner in self.team.learners.items():
            metrics |= {f"{group}/{k}": v for k, v in learner.learn(self.feeds[group]).items()}
            if self._plan.dataset:
                metrics |= offline.held_out_figures(self.team, group, self.feeds[group])
        return metrics


def _refuse_non_finite(metrics: dict[str, float]) -> None:
    for name, value in metrics.items():
        if not math.isfinite(value):
            message = f"`{name}` is {value} after {metrics['frames']:,} frames"
            raise Fault(NOT_FINITE(message, "algorithm.lr", help=DIVERGED))
