"""Collects `[env, time]` batches from the training envs."""

import time
from collections.abc import Callable

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase

from shapewright.building import build
from shapewright.runtime import randomness
from shapewright.runtime.envs.batched import batched_env, count_episodes
from shapewright.runtime.envs.placement import training_vector_env
from shapewright.runtime.envs.transforms import load_statistics, statistics_of
from shapewright.runtime.policies.multi_agent import Act, MultiAgentPolicy
from shapewright.runtime.stopwatch import Stopwatch
from shapewright.shapes.keys import NEXT, is_carried, nested


def do_nothing() -> None:
    """The default for `before_step`."""


class Collector:
    """Owns the training envs, and steps them under a policy with TorchRL's `Collector`."""

    def __init__(
        self, policy: MultiAgentPolicy, seed: int, device: torch.device, stopwatch: Stopwatch
    ) -> None:
        plan, trace = policy.plan, policy.trace
        assert plan.collector is not None
        self._policy, self._stopwatch = policy, stopwatch
        self._before_step: Callable[[], None] = do_nothing
        self.metrics: dict[str, float] = {}
        """The speed of the last batch, and the statistics of the episodes that ended in it."""
        with randomness.isolated():
            self.env = batched_env(
                plan, trace, seed, training_vector_env(plan, trace, seed, device)
            )
        try:
            self._episodes = count_episodes(self.env)
            load_statistics(self.env, plan, policy.statistics)
            module = _PolicyModule(policy, self._act)
            self._batches = iter(build(plan.collector, create_env_fn=self.env, policy=module))
        except BaseException:
            self.close()
            raise

    def collect(self, before_step: Callable[[], None] = do_nothing) -> TensorDictBase:
        """Returns the next batch. The policy's statistics change only once it is whole."""
        self._before_step, started = before_step, time.perf_counter()
        with self._stopwatch.measure("env"):
            batch: TensorDictBase = next(self._batches)
        self.metrics = {
            "collect/fps": batch.numel() / (time.perf_counter() - started),
            "collect/episodes": int(batch.get((NEXT, "done")).sum()),
        }
        self._policy.trace.observe("collector", batch)
        for group, episodes in self._episodes.take().items():
            self.metrics |= episodes.metrics(group)
        self._policy.statistics = statistics_of(self.env, self._policy.plan)
        return batch

    def close(self) -> None:
        self.env.close(raise_if_closed=False)

    def _act(self, step: TensorDictBase) -> TensorDictBase:
        self._before_step()
        with self._stopwatch.measure("policy"):
            return self._policy(step)


class _PolicyModule(TensorDictModuleBase):
    """A policy as TorchRL takes it: a module that names the keys it reads and writes."""

    def __init__(self, policy: MultiAgentPolicy, act: Act) -> None:
        super().__init__()
        self.in_keys = [nested(key) for key in policy.plan.specs("buffer") if is_carried(key)]
        self.out_keys = [nested(key) for key in policy.plan.specs("policy") if not is_carried(key)]
        self._act = act

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return self._act(tensordict)
