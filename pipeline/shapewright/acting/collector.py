"""Collects `[env, time]` batches from the training envs."""

import time
from collections.abc import Callable

import numpy as np
import torch
from tensordict import TensorDictBase
from torchrl.envs import ExplorationType, set_exploration_type

from shapewright.acting.batch import BatchWriter
from shapewright.acting.batched import batched_env, count_episodes
from shapewright.acting.flat import FlatEnv
from shapewright.acting.metrics import episode_metrics, of_all_processes
from shapewright.acting.multi_agent import MultiAgentPolicy
from shapewright.acting.transforms import load_statistics, pool_statistics, statistics_of
from shapewright.backend import randomness
from shapewright.backend.collectives import sum_over_processes, world_size
from shapewright.backend.devices import deferring_checks, downloaded
from shapewright.backend.stopwatch import Stopwatch
from shapewright.backend.tensors import Nesting, Values, quick_view
from shapewright.envs.placement import training_vector_env
from shapewright.shapes.keys import NEXT


def do_nothing() -> None:
    """The default for `before_step`."""


class Collector:
    """Owns the training envs, and collects the batches that TorchRL's `Collector` would."""

    def __init__(
        self,
        steps: int,
        policy: MultiAgentPolicy,
        seed: int,
        device: torch.device,
        stopwatch: Stopwatch,
    ) -> None:
        plan, trace = policy.plan, policy.trace
        self._steps, self._policy, self._stopwatch = steps, policy, stopwatch
        self.metrics: dict[str, float] = {}
        """The speed of the last batch, and the statistics of the episodes that ended in it."""
        with randomness.isolated():
            vector_env = training_vector_env(plan, trace, randomness.of_this_process(seed), device)
            self.env = batched_env(plan, trace, seed, vector_env, policy.seating)
        try:
            self._episodes = count_episodes(self.env, plan, policy.seating)
            load_statistics(self.env, plan, policy.statistics)
            self._flat, self._specs = FlatEnv(self.env), plan.specs("collector")
            self._nested = Nesting(self._specs, self._flat.device)
            with torch.no_grad():
                self._now = self._flat.reset(np.ones(plan.envs, bool))
        except BaseException:
            self.close()
            raise

    def collect(self, before_step: Callable[[], None] = do_nothing) -> TensorDictBase:
        """Returns the next batch. The policy's statistics change only once it is whole."""
        policy, started = self._policy, time.perf_counter()
        with self._stopwatch.measure("env"):
            batch = self._nested(self._rollout(before_step))
        ended = int(sum_over_processes(batch.get((NEXT, "done")).sum()))  # waits for the slowest
        self.metrics = {
            "collect/fps": batch.numel() * world_size() / (time.perf_counter() - started),
            "collect/episodes": ended,
        }
        policy.trace.observe("collector", batch)
        episodes = of_all_processes(self._episodes.take(), policy)
        self.metrics |= episode_metrics(episodes, policy, self._episodes.sides)
        pool_statistics(self.env, policy.plan)
        policy.statistics = statistics_of(self.env, policy.plan)
        return batch

    def close(self) -> None:
        self.env.close(raise_if_closed=False)

    @torch.no_grad()
    @deferring_checks()
    @set_exploration_type(ExplorationType.RANDOM)
    def _rollout(self, before_step: Callable[[], None]) -> Values:
        """Each batch has memory of its own, since a learner may keep it."""
        policy, env, device = self._policy, self._flat, self._flat.device
        batch = BatchWriter(self._specs, policy.trace, device)
        for t in range(self._steps):
            before_step()
            self._stopwatch.switch("policy")
            acts = policy.act(env.nested(self._now))
            acts = downloaded(acts) if device is None else acts
            step = self._now | {key: quick_view(each) for key, each in acts.items()}
            step |= env.fixed_actions(step)
            self._stopwatch.switch("env")
            batch.write(t, step)
            after = env.step(step)
            batch.write(t, after, f"{NEXT}.")
            self._now = env.next_start(self._now, after)
        return batch.tensors
