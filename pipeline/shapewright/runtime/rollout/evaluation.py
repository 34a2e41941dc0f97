"""Plays whole episodes in new envs, apart from the training, and scores them."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase, TransformedEnv

from shapewright.diagnostics.run_codes import CUT_SHORT
from shapewright.runtime import randomness
from shapewright.runtime.checkpoints import refusing_mismatch
from shapewright.runtime.distributed import rank, sum_over_processes, world_size
from shapewright.runtime.envs.batched import batched_env, count_episodes
from shapewright.runtime.envs.transforms import freeze, load_statistics
from shapewright.runtime.policies.multi_agent import Act, MultiAgentPolicy
from shapewright.runtime.rollout.episodes import Episodes, joined
from shapewright.runtime.rollout.metrics import episode_metrics, of_all_processes
from shapewright.shapes.keys import NEXT
from shapewright.simulation.vector_env import VectorEnv

EVALUATION_SEED = 2**63
"""No run can have it as its own, so none is scored on the episodes that it trained on."""


def evaluation_seed(chosen: int | None) -> int:
    """Returns the fixed seed or, for one that the user has chosen, another that no run has."""
    return EVALUATION_SEED if chosen is None else EVALUATION_SEED | randomness.derived(chosen)


class Evaluation(NamedTuple):
    """The episodes of an evaluation."""

    groups: dict[str, Episodes]
    cut: int
    """How many reached `eval.max_steps`. They count with what they had earned."""
    means: dict[str, float]

    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {"cut_episodes": self.cut} if self.cut else {}
        return {f"eval/{name}": value for name, value in (metrics | self.means).items()}


def evaluate(
    policy: MultiAgentPolicy,
    act: Act | None = None,
    episodes: int | None = None,
    seed: int = EVALUATION_SEED,
) -> Evaluation:
    """Plays episodes on fixed seeds, under the greedy policy or under `act`.

    A run's processes share the episodes, and the leader gets them all.
    """
    plan = policy.plan
    episodes = episodes or plan.evaluation.episodes
    cut = 0
    with evaluation_env(policy, seed) as env:
        statistics = count_episodes(env, plan)
        finished = {group: [none] for group, none in statistics.take().items()}
        for first in range(rank() * plan.envs, episodes, world_size() * plan.envs):
            wanted = min(plan.envs, episodes - first)
            steps = rollout(env, act or policy.greedy, plan.evaluation.max_steps)
            step, running = deque(steps, maxlen=1).pop()
            cut += int((running & ~step.get((NEXT, "done"))[:, 0])[:wanted].sum())
            statistics.finish(np.arange(plan.envs))
            for group, played in statistics.take().items():
                _, firsts = np.unique(played.envs.numpy(), return_index=True)
                finished[group].append(played.at(torch.from_numpy(firsts[:wanted])))
    cut = int(sum_over_processes(torch.tensor(cut)))
    warn_of_cut_episodes(policy, cut, episodes)
    groups = of_all_processes({group: joined(parts) for group, parts in finished.items()}, policy)
    return Evaluation(groups, cut, episode_metrics(groups, policy))


def warn_of_cut_episodes(policy: MultiAgentPolicy, cut: int, episodes: int) -> None:
    """Warns if the default limit has cut any. One that the config sets is meant to."""
    plan = policy.plan
    if cut and "max_steps" not in (plan.config.get("eval") or ()):
        steps = plan.evaluation.max_steps
        message = f"{cut:,} of {episodes:,} episodes had not ended after {steps:,} steps"
        fix = "set `eval.max_steps`, or end episodes with the transform `step_limit`"
        policy.trace.warn(CUT_SHORT(message, "eval.max_steps", help=fix))


@torch.no_grad()
def rollout(env: EnvBase, act: Act, max_steps: int) -> Iterator[tuple[TensorDictBase, Tensor]]:
    """Yields the steps of one episode in each env, with flags for the envs that are still in it.

    Every env plays to the end, since taking the first to finish would favour short episodes.
    """
    now = env.reset()
    running = torch.ones(env.batch_size, dtype=torch.bool)
    for _ in range(max_steps):
        step = env.step(act(now))
        yield step, running
        running = running & ~step.get((NEXT, "done"))[:, 0]
        if not running.any():
            return
        now = env.maybe_reset(env.step_mdp(step))


@contextmanager
def evaluation_env(
    policy: MultiAgentPolicy, seed: int = EVALUATION_SEED
) -> Iterator[TransformedEnv]:
    """Gives new envs and random generators, so that evaluating changes nothing in the training."""
    with (
        randomness.isolated(randomness.of_this_process(seed)),
        closing(frozen_env(policy, seed)) as env,
    ):
        yield env


def frozen_env(
    policy: MultiAgentPolicy, seed: int | None, vector_env: VectorEnv | None = None
) -> TransformedEnv:
    """Returns new envs whose normalisers have the policy's statistics, and keep them still."""
    env = batched_env(policy.plan, policy.trace, seed, vector_env, policy.seating)
    with refusing_mismatch():
        load_statistics(env, policy.plan, policy.statistics)
    freeze(env)
    return env
