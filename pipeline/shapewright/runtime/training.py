"""Builds everything that a Plan names, and runs its iterations."""

import math
import os
import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import TransformedEnv

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import MACHINE_LACKS, NOT_FINITE
from shapewright.plan import Device, Plan
from shapewright.runtime.buffer import ShapeSafeBuffer
from shapewright.runtime.building import build
from shapewright.runtime.evaluation import Act, episode_returns
from shapewright.runtime.learner import Feed, Learner, Progress, Setup
from shapewright.runtime.networks import DIVERGED
from shapewright.runtime.policy import Policy
from shapewright.runtime.returns import Returns
from shapewright.runtime.trace import Trace
from shapewright.runtime.transforms import Reader, take_over, transformed
from shapewright.shapes.batches import agent_axes, with_next
from shapewright.shapes.keys import following, nested
from shapewright.tracking import Sink

_SMALL_SAMPLE = 4 * 2**20
"""Below this, more threads gain nothing, and make a seed's results depend on the cores."""
_EVALUATION_SEED = 2**63
"""No run can have it as its own, so none is scored on the episodes that it trained on."""


class Training:
    """One run. Inside `with`, iterating it trains, and gives each iteration's metrics."""

    def __init__(self, plan: Plan, sink: Sink, folder: Path | None = None) -> None:
        self._plan = plan
        self._folder = folder
        self._progress = Progress(plan.total_frames)
        self.trace = Trace(plan, sink)
        self.device = _device(plan.device)
        self.learners: dict[str, Learner] = {}
        self.buffers: list[ShapeSafeBuffer] = []
        self.feeds: dict[str, Feed] = {}
        self._returns: dict[str, Returns] = {}

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.callback(self.trace.flush)
            self._build(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def __iter__(self) -> Iterator[dict[str, float]]:
        frames = self._plan.frames_per_batch
        started = time.perf_counter()
        for iteration, batch in enumerate(self.collector, 1):
            self.batch, self._progress.frames = batch, iteration * frames
            speed = frames / (time.perf_counter() - started)
            metrics = {"frames": iteration * frames, "collect/fps": speed} | self._learn(batch)
            self.trace.flush()
            self._refuse_non_finite(metrics)
            if self._is_evaluated(iteration):
                scores = {g: each.nanmean().item() for g, each in self.evaluate().items()}
                metrics |= {f"eval/{g}/return": s for g, s in scores.items() if not math.isnan(s)}
            yield metrics
            started = time.perf_counter()

    def evaluate(self, act: Act | None = None, episodes: int | None = None) -> dict[str, Tensor]:
        """Returns of the greedy policy, or of `act`, in new envs with fixed seeds."""
        settings = self._plan.evaluation
        with _own_randomness(), ExitStack() as cleanup:
            env = batched_env(self._plan, self.trace, _EVALUATION_SEED)
            cleanup.callback(env.close, raise_if_closed=False)
            take_over(env.transform, self.env.transform)
            act = act or partial(self.policy.forward, explore=False)
            return episode_returns(env, act, episodes or settings.episodes, settings.max_steps)

    def _is_evaluated(self, iteration: int) -> bool:
        """An interval fires when it is passed, not only when it is hit."""
        settings, frames = self._plan.evaluation, self._plan.frames_per_batch
        has_passed = settings.every and iteration * frames % settings.every < frames
        return bool(settings.episodes and (has_passed or iteration == self._plan.iterations))

    @staticmethod
    def _refuse_non_finite(metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            if not math.isfinite(value):
                message = f"`{name}` is {value} after {metrics['frames']:,} frames"
                raise Fault(NOT_FINITE(message, "algorithm.lr", help=DIVERGED))

    def _build(self, cleanup: ExitStack) -> None:
        plan = self._plan
        _seed(plan.seed)
        is_small = sum(spec.bytes for spec in plan.specs("sample").values()) < _SMALL_SAMPLE
        if is_small and "OMP_NUM_THREADS" not in os.environ:
            cleanup.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        self.env = batched_env(plan, self.trace, plan.seed)
        cleanup.callback(self.env.close, raise_if_closed=False)
        read = Reader(plan, self.device)
        step = plan.specs("env")
        for group, agents in agent_axes(step).items():
            learning, action = plan.learning[group], step[f"{group}.action"].over()
            agent_rows = f"{group}.agent_index" in plan.specs("sample")
            setup = Setup(
                group,
                agents.size,
                action,
                learning,
                self.device,
                read,
                self.trace,
                self._progress,
                agent_rows,
            )
            self.learners[group] = build(learning.recipe, setup=setup)
            self._returns[group] = Returns(group, step[following("done")].shape[0], agents.size)
        for each in plan.buffers:
            buffer = build(each.recipe, specs=with_next(each.specs), scratch_dir=self._folder)
            self.buffers.append(buffer)
            self.feeds |= dict.fromkeys(each.groups, Feed(buffer, each.groups, read, self.trace))
        self.policy = Policy(plan, self.learners, read, self.trace)
        self.collector = build(plan.collector, create_env_fn=self.env, policy=self.policy)

    def _learn(self, batch: TensorDictBase) -> dict[str, float]:
        self.trace.observe("collector", batch)
        for group, learner in self.learners.items():
            for name, tensor in learner.prepare(batch).items():
                batch.set((group, name), tensor.cpu())
        for each, buffer in zip(self._plan.buffers, self.buffers, strict=True):
            buffer.extend(batch.select(*map(nested, with_next(each.specs)), strict=False))
            self.trace.observe("buffer", buffer.allocated(), each.specs)
        metrics: dict[str, float] = {}
        for group, learner in self.learners.items():
            if (score := self._returns[group].of(batch)) is not None:
                metrics[f"{group}/return"] = score
            metrics |= {f"{group}/{k}": v for k, v in learner.learn(self.feeds[group]).items()}
        return metrics


def batched_env(plan: Plan, trace: Trace, seed: int) -> TransformedEnv:
    """The batched env, seeded, under the Plan's transforms."""
    env = build(
        plan.env.recipe,
        make=partial(build, plan.env.simulator, source=plan.env.source),
        specs=plan.specs("env"),
        patterns=plan.env.patterns,
        mismatch=partial(trace.record, "env"),
    )
    with ExitStack() as cleanup:
        cleanup.callback(env.close)
        env.set_seed(seed)
        result = transformed(env, plan, trace)
        cleanup.pop_all()
    return result


def _seed(seed: int) -> None:
    """The global generators too, since many envs draw from them."""
    random.seed(seed)
    np.random.seed(np.random.SeedSequence(seed).generate_state(1))
    torch.manual_seed(seed)


@contextmanager
def _own_randomness() -> Iterator[None]:
    """So that how often a run is evaluated changes neither its training nor its scores."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(
        devices=range(torch.cuda.device_count() * torch.cuda.is_initialized())
    ):
        _seed(_EVALUATION_SEED)
        yield
    random.setstate(python)
    np.random.set_state(numpy)


def _device(wanted: Device) -> torch.device:
    has_cuda = wanted != "cpu" and torch.cuda.is_available()
    if wanted == "cuda" and not has_cuda:
        message = f"`device` is `cuda`, but torch {torch.__version__} finds no CUDA device"
        raise Fault(MACHINE_LACKS(message, "device", help="use `device=auto` or `device=cpu`"))
    return torch.device("cuda" if has_cuda else "cpu")
