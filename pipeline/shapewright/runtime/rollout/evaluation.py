"""Plays whole episodes in new envs, apart from the training, and scores them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase, TransformedEnv

from shapewright.runtime import randomness
from shapewright.runtime.checkpoints import refusing_mismatch
from shapewright.runtime.envs.batched import batched_env
from shapewright.runtime.envs.transforms import freeze, load_statistics
from shapewright.runtime.policies.multi_agent import Act, MultiAgentPolicy
from shapewright.runtime.rollout.episodes import Episodes, EpisodeStatistics, joined
from shapewright.shapes.keys import NEXT
from shapewright.simulation.vector_env import VectorEnv

EVALUATION_SEED = 2**63
"""No run can have it as its own, so none is scored on the episodes that it trained on."""


def evaluate(
    policy: MultiAgentPolicy, act: Act | None = None, episodes: int | None = None
) -> dict[str, Episodes]:
    """Returns each group's episodes on fixed seeds, under the greedy policy or under `act`.

    An episode that reaches `eval.max_steps` counts with what it has earned.
    """
    plan = policy.plan
    episodes = episodes or plan.evaluation.episodes
    statistics = {group: EpisodeStatistics(plan, group) for group in policy.policies}
    finished: dict[str, list[Episodes]] = {group: [] for group in statistics}
    with evaluation_env(policy) as env:
        for _ in range(0, episodes, plan.envs):
            for step, running in rollout(env, act or policy.greedy, plan.evaluation.max_steps):
                for each in statistics.values():
                    each.add_step(step, running)
            for group, each in statistics.items():
                finished[group].append(each.finish(slice(None)))
    return {group: joined(parts, episodes) for group, parts in finished.items()}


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
    with randomness.isolated(seed), closing(frozen_env(policy, seed)) as env:
        yield env


def frozen_env(
    policy: MultiAgentPolicy, seed: int | None, vector_env: VectorEnv | None = None
) -> TransformedEnv:
    """Returns new envs whose normalisers have the policy's statistics, and keep them still."""
    env = batched_env(policy.plan, policy.trace, seed, vector_env)
    with refusing_mismatch():
        load_statistics(env, policy.plan, policy.statistics)
    freeze(env)
    return env
