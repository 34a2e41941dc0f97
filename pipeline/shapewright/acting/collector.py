"""Owns the training envs, and collects `[env, time]` batches from them."""

import time
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import torch
from tensordict import TensorDictBase

from shapewright.acting.actor import Actor
from shapewright.acting.batch import BatchMemory, BatchWriter
from shapewright.acting.chain import TransformChain
from shapewright.acting.metrics import episode_metrics, gather_episodes
from shapewright.acting.opponents.players import Assignment
from shapewright.acting.policy import RunPolicy
from shapewright.acting.rollout import Rollout, do_nothing
from shapewright.backend import randomness
from shapewright.backend.collectives import sum_over_processes, world_size
from shapewright.backend.graphs.compiler import Compiler
from shapewright.backend.stopwatch import Stopwatch
from shapewright.backend.tensors import Nesting
from shapewright.backend.trace import Trace
from shapewright.envs.placement import training_vector_env
from shapewright.envs.vector_env import VectorEnv
from shapewright.shapes.keys import NEXT
from shapewright.tracking.scores import CURRICULUM_STAGE


class Collector:
    """Owns the training envs and their `Rollout`, and returns batches of `steps` steps per env.

    `tap` is called with the transform chain before the first reset, and may modify it. `frames`
    is the run's progress so far, which decides the stage of a curriculum.
    """

    def __init__(
        self,
        steps: int,
        policy: RunPolicy,
        assignment: Assignment,
        seed: int,
        device: torch.device,
        trace: Trace,
        stopwatch: Stopwatch,
        compiler: Compiler,
        tap: Callable[[TransformChain], None] | None = None,
        frames: int = 0,
    ) -> None:
        plan, self._steps, self._trace, self._stopwatch = policy.plan, steps, trace, stopwatch
        self._plan, self._seed, self._device = plan, seed, device
        self._stage = plan.stage_at(frames)
        self.metrics: dict[str, float] = {}
        """The speed of the last batch, and the statistics of the episodes that ended in it."""
        with ExitStack() as cleanup:
            with randomness.isolated():
                env = self._make_envs(seed)
                cleanup.callback(env.close)
                torch.manual_seed(seed)  # a transform may have random weights
                actor = Actor(policy, policy.policies, trace, device=env.device, is_training=True)
            self.env, self.transforms, actor.compiler = env, actor.transforms, compiler
            if tap:
                tap(self.transforms)
            self.rollout = Rollout(env, actor, plan, trace, seed, assignment)
            self.rollout.reset(np.ones(plan.envs, bool))
            cleanup.pop_all()
        self._memory = BatchMemory(plan.specs("collector"))
        self._nest = Nesting(self._memory.specs, env.device)

    def advance_to(self, frames: int) -> None:
        """Sets the curriculum's stage and the shaping weights for a batch after `frames`."""
        self._follow_curriculum(frames)
        assert self._plan.env is not None
        weights = {term.name: term.weight_at(frames) for term in self._plan.env.shaping}
        self.rollout.shaping = {name: weight for name, weight in weights.items() if weight}

    def _follow_curriculum(self, frames: int) -> None:
        """Replaces the envs if a new stage has begun. Their unfinished episodes are not counted."""
        if (stage := self._plan.stage_at(frames)) == self._stage:
            return
        self._stage, seed = stage, randomness.derive_seed(self._seed, frames, 5)
        self.env.close()
        with randomness.isolated():
            self.env = self._make_envs(seed)
        actor, assignment = self.rollout.actor, self.rollout.assignment
        self.rollout = Rollout(self.env, actor, self._plan, self._trace, seed, assignment)
        self.rollout.reset(np.ones(self._plan.envs, bool))

    def _make_envs(self, seed: int) -> VectorEnv:
        plan = self._plan.at_stage(self._stage)
        return training_vector_env(plan, self._trace, randomness.rank_seed(seed), self._device)

    def collect(self, before_step: Callable[[], None] = do_nothing) -> TensorDictBase:
        """Steps the envs. Returns a new `[env, time]` batch, which later calls do not change."""
        started = time.perf_counter()
        with self._stopwatch.measure("env"):
            writer = BatchWriter(self._memory, self._steps, self._trace, self.env.device)
            self.rollout.collect(writer, self._stopwatch, before_step)
            batch = self._nest(writer.tensors)
        ended = int(sum_over_processes(batch.get((NEXT, "done")).sum()))  # waits for the slowest
        self.metrics = {
            "collect/fps": batch.numel() * world_size() / (time.perf_counter() - started),
            "collect/episodes": ended,
        }
        if self._plan.curriculum:
            self.metrics[CURRICULUM_STAGE] = self._stage
        self._trace.observe("collector", batch)
        episodes = gather_episodes(self.rollout.episodes.take(), self._trace)
        assignment, plan = self.rollout.assignment, self.rollout.plan
        self.metrics |= episode_metrics(episodes, plan, assignment, self._trace)
        self.transforms.pool_statistics()
        return batch

    def close(self) -> None:
        self.env.close()
