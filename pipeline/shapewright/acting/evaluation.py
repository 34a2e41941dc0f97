"""Plays whole episodes in new envs, apart from the training, and scores them."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import product
from math import inf
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase, TransformedEnv

from shapewright.acting.batched import batched_env, count_episodes
from shapewright.acting.collector import do_nothing
from shapewright.acting.episodes import Episodes, joined
from shapewright.acting.metrics import episode_metrics, of_all_processes
from shapewright.acting.multi_agent import Act, MultiAgentPolicy
from shapewright.acting.transforms import freeze, load_statistics
from shapewright.backend import randomness
from shapewright.backend.checkpoints import refusing_mismatch
from shapewright.backend.collectives import rank, sum_over_processes, world_size
from shapewright.diagnostics.run_codes import CUT_SHORT
from shapewright.envs.vector_env import VectorEnv
from shapewright.plan import Plan
from shapewright.shapes.keys import NEXT
from shapewright.targets import using_code_of
from shapewright.tracking.scores import RETURN_WHEN, SAMPLED

_FIRST_SEED = 2**63
"""Evaluation seeds start here. No run can have one, so none is scored on its training episodes."""


def evaluation_seed(plan: Plan) -> int:
    """Returns the seed of a run's evaluations. Methods with the same `seed` share episodes."""
    seed = plan.evaluation.seed
    return _FIRST_SEED | (randomness.derived(plan.seed, 3) if seed is None else seed)


def chosen_seed(seed: int) -> int:
    """Returns the seed for `eval seed=N`, whose episodes no run has been evaluated on."""
    return _FIRST_SEED | randomness.derived(seed)


class Evaluation(NamedTuple):
    """The episodes of an evaluation."""

    groups: dict[str, Episodes]
    cut: int
    """How many reached `eval.max_steps`. They count with what they had earned."""
    metrics: dict[str, float]
    """By their whole names, which start with `eval/`."""
    sampled: bool = False


def evaluate(
    policy: MultiAgentPolicy,
    *,
    sample: bool | Literal["auto"] | None,
    episodes: int | None = None,
    seed: int | None = None,
    before_step: Callable[[], None] = do_nothing,
) -> Evaluation:
    """Scores a policy with sampled actions, greedy actions or, with `auto`, the better of the two.

    Both ways play the same episodes. In `auto`, only the stochastic policies ever sample.
    With None, the policy acts as its run has recorded, and as in `auto` if there is no record.
    """
    plan, episodes = policy.plan, episodes or policy.plan.evaluation.episodes
    seed = evaluation_seed(plan) if seed is None else seed
    policy = policy.for_envs(min(plan.envs, episodes))
    learners = policy.seating.learners if policy.seating else policy.policies
    all_explore = (plan.evaluation.sample if sample is None else sample) is True
    exploring = set(learners) if all_explore else policy.stochastic.intersection(learners)
    way = policy.sampled if sample is None else sample
    ways = [way] if isinstance(way, bool) else [False, True]
    acts: dict[bool, Act] = {False: policy.greedy, True: partial(policy, explore=exploring)}
    played = {
        each: play_episodes(policy, acts[each], episodes, seed, before_step)
        for each in (ways if exploring else [False])
    }
    sampled = max(played, key=lambda each: _ranking(plan, played[each].metrics))  # greedy on a tie
    chosen = played[sampled]
    warn_of_cut_episodes(policy, chosen.cut, episodes)
    if exploring:
        chosen.metrics[SAMPLED] = int(sampled)
        for (way, own), group in product(played.items(), learners):
            if (value := own.metrics.get(f"eval/{group}/return")) is not None:
                chosen.metrics[f"eval/{group}/{RETURN_WHEN[way]}"] = value
    return chosen._replace(sampled=sampled)


def _ranking(plan: Plan, metrics: Mapping[str, float]) -> tuple[float, float]:
    """Ranks the two ways to act: by `eval.score` if it is one of these metrics, then by return."""
    score, sign = plan.evaluation.score, {"max": 1, "min": -1, None: 0}[plan.evaluation.goal]
    names = [f"eval/{group}/return" for group in plan.scored_groups]
    return (
        sign * metrics[score] if score and score in metrics else -inf,
        sum(metrics[name] for name in names if name in metrics),
    )


def play_episodes(
    policy: MultiAgentPolicy,
    act: Act,
    episodes: int,
    seed: int,
    before_step: Callable[[], None] = do_nothing,
) -> Evaluation:
    """Plays whole episodes in new envs. A run's processes share them, and the leader gets all."""
    plan, cut = policy.plan, 0

    def attended(step: TensorDictBase) -> TensorDictBase:
        before_step()
        return act(step)

    with ExitStack() as cleanup:
        env: Any = cleanup.enter_context(evaluation_env(policy, seed))
        firsts = range(rank() * plan.envs, episodes, world_size() * plan.envs)
        if env.base_env.vector_env.needs_single_copy:  # the leader plays on in one env
            cleanup.close()
            policy = policy.for_envs(1)
            plan, firsts = policy.plan, range(0 if rank() else episodes)
            env = cleanup.enter_context(evaluation_env(policy, seed))
        statistics = count_episodes(env, plan, policy.seating)
        finished = {group: [none] for group, none in statistics.take().items()}
        for first in firsts:
            wanted = min(plan.envs, episodes - first)
            step, running = deque(rollout(env, attended, plan.evaluation.max_steps), 1).pop()
            cut += int((running & ~step.get((NEXT, "done"))[:, 0])[:wanted].sum())
            statistics.finish(np.arange(plan.envs))
            for group, played in statistics.take().items():
                _, earliest = np.unique(played.envs.numpy(), return_index=True)
                finished[group].append(played.at(torch.from_numpy(earliest[:wanted])))
    cut = int(sum_over_processes(torch.tensor(cut)))
    groups = of_all_processes({group: joined(parts) for group, parts in finished.items()}, policy)
    metrics: dict[str, float] = {"cut_episodes": cut} if cut else {}
    metrics |= episode_metrics(groups, policy, statistics.sides)
    return Evaluation(groups, cut, {f"eval/{name}": value for name, value in metrics.items()})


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
def evaluation_env(policy: MultiAgentPolicy, seed: int) -> Iterator[TransformedEnv]:
    """Gives new envs and random generators, so that evaluating changes nothing in the training."""
    with (
        randomness.isolated(randomness.of_this_process(seed)),
        using_code_of(policy.plan.folders),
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
