"""Scores a policy on whole episodes in new envs, without affecting the training."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from math import inf
from typing import Literal, NamedTuple

import numpy as np
import torch

from shapewright.acting.actor import Actor
from shapewright.acting.episodes import Episodes, concatenate
from shapewright.acting.metrics import episode_metrics, gather_episodes
from shapewright.acting.opponents.players import Assignment
from shapewright.acting.policy import RunPolicy
from shapewright.acting.rollout import Rollout, do_nothing
from shapewright.backend import randomness
from shapewright.backend.collectives import rank, sum_over_processes, world_size
from shapewright.backend.tensors import as_numpy
from shapewright.backend.trace import Trace
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import CUT_SHORT
from shapewright.envs.placement import local_vector_env
from shapewright.plan import Plan
from shapewright.targets import using_code_of
from shapewright.tracking import Sink
from shapewright.tracking.scores import RETURN_WHEN, SAMPLED

_FIRST_SEED = 2**63
"""Evaluation seeds start here. Training seeds are lower, so the two never share an episode."""
_MOST_ORIGINALS = 16
"""A run may train on thousands of a twin's envs, but each of the library's own can take 10 MB."""


def evaluation_seed(plan: Plan) -> int:
    """Returns the seed of a run's evaluations, from `eval.seed` or else from the run's `seed`."""
    seed = plan.evaluation.seed
    return _FIRST_SEED | (randomness.derive_seed(plan.seed, 3) if seed is None else seed)


def held_out_seed(seed: int) -> int:
    """Maps the N of `eval seed=N` to a seed that no training or in-run evaluation has used."""
    return _FIRST_SEED | randomness.derive_seed(seed)


def evaluation_envs(plan: Plan, episodes: int) -> int:
    """Returns how many envs play the episodes side by side."""
    has_twin = plan.env and plan.env.twin and plan.env.twin.recipe
    return min(plan.envs, episodes, _MOST_ORIGINALS if has_twin else episodes)


class Evaluation(NamedTuple):
    """The episodes of an evaluation, and their metrics."""

    groups: dict[str, Episodes]
    cut: int
    """How many episodes reached `eval.max_steps`. They count with the reward earned until then."""
    metrics: dict[str, float]
    """The scores by their logged names, such as `eval/archers/return`."""
    sampled: bool = False


def evaluate(
    policy: RunPolicy,
    assignment: Assignment | None,
    trace: Trace,
    *,
    sample: bool | Literal["auto"] | None,
    episodes: int | None = None,
    seed: int | None = None,
    before_step: Callable[[], None] = do_nothing,
) -> Evaluation:
    """Plays evaluation episodes, with sampled actions if `sample` is True or greedy ones if False.

    `auto` plays the same episodes both ways, and returns the better result. None uses the way that
    won the run's last evaluation, or `auto` if there was none.
    """
    plan, episodes = policy.plan, episodes or policy.plan.evaluation.episodes
    seed = evaluation_seed(plan) if seed is None else seed
    policy, trace = _for_envs(policy, trace, evaluation_envs(plan, episodes))
    learners = assignment.learners if assignment else policy.policies
    all_explore = (plan.evaluation.sample if sample is None else sample) is True
    exploring = set(learners) if all_explore else policy.stochastic.intersection(learners)
    mode = policy.sampled if sample is None else sample
    modes = [mode] if isinstance(mode, bool) else [False, True]
    results = {
        samples: play_episodes(
            policy, exploring if samples else (), assignment, trace, episodes, seed, before_step
        )
        for samples in (modes if exploring else [False])
    }
    sampled = max(results, key=lambda mode: _ranking(plan, results[mode].metrics))  # ties: greedy
    best = results[sampled]
    warn_of_cut_episodes(plan, best.cut, episodes, trace.warn)
    if exploring:
        best.metrics[SAMPLED] = int(sampled)
        for samples, result in results.items():
            for group in learners:
                if (value := result.metrics.get(f"eval/{group}/return")) is not None:
                    best.metrics[f"eval/{group}/{RETURN_WHEN[samples]}"] = value
    return best._replace(sampled=sampled)


def play_episodes(
    policy: RunPolicy,
    exploring: Collection[str],
    assignment: Assignment | None,
    trace: Trace,
    episodes: int,
    seed: int,
    before_step: Callable[[], None] = do_nothing,
) -> Evaluation:
    """Plays and scores episodes in new envs. Groups in `exploring` sample; the rest are greedy."""
    envs, cut = policy.plan.envs, 0
    starts = range(rank() * envs, episodes, world_size() * envs)
    with ExitStack() as cleanup:
        rollout = cleanup.enter_context(new_rollout(policy, exploring, assignment, trace, seed))
        if rollout.env.needs_single_copy:  # rank 0 plays all episodes, in one env
            cleanup.close()
            envs, starts = 1, range(0 if rank() else episodes)
            policy, trace = _for_envs(policy, trace, envs)
            rollout = cleanup.enter_context(new_rollout(policy, exploring, assignment, trace, seed))
        finished = {group: [empty] for group, empty in rollout.episodes.take().items()}
        for start in starts:
            count = min(envs, episodes - start)
            steps = rollout.play_episodes(policy.plan.evaluation.max_steps, before_step)
            _, after, running = deque(steps, 1).pop()
            cut += int((running & ~as_numpy(after["done"])[:, 0])[:count].sum())
            rollout.episodes.finish(np.arange(envs))
            for group, played in rollout.episodes.take().items():
                _, first_of_each_env = np.unique(played.envs.numpy(), return_index=True)
                finished[group].append(played.at(torch.from_numpy(first_of_each_env[:count])))
    cut = int(sum_over_processes(torch.tensor(cut)))
    groups = gather_episodes({g: concatenate(parts) for g, parts in finished.items()}, trace)
    metrics: dict[str, float] = {"cut_episodes": cut} if cut else {}
    metrics |= episode_metrics(groups, policy.plan, rollout.assignment, trace)
    return Evaluation(groups, cut, {f"eval/{name}": value for name, value in metrics.items()})


@contextmanager
def new_rollout(
    policy: RunPolicy,
    exploring: Collection[str],
    assignment: Assignment | None,
    trace: Trace,
    seed: int,
) -> Iterator[Rollout]:
    """Yields a rollout with new envs, its own random generators and frozen running statistics."""
    with (
        randomness.isolated(randomness.rank_seed(seed)),
        using_code_of(policy.plan.folders),
        closing(local_vector_env(policy.plan, trace)) as env,
    ):
        torch.manual_seed(seed)  # making the envs may have used the generator
        yield Rollout(env, Actor(policy, exploring, trace), policy.plan, trace, seed, assignment)


def warn_of_cut_episodes(plan: Plan, cut: int, episodes: int, warn: Warn) -> None:
    """Warns that `cut` of the episodes hit `eval.max_steps`, unless the user has set that limit."""
    if cut and "max_steps" not in (plan.config.get("eval") or ()):
        steps = plan.evaluation.max_steps
        message = f"{cut:,} of {episodes:,} episodes had not ended after {steps:,} steps"
        fix = "set `eval.max_steps`, or end episodes with the transform `step_limit`"
        warn(CUT_SHORT(message, "eval.max_steps", help=fix))


def _for_envs(policy: RunPolicy, trace: Trace, count: int) -> tuple[RunPolicy, Trace]:
    if count == policy.plan.envs:
        return policy, trace
    policy = policy.for_envs(count)
    return policy, Trace(policy.plan, Sink(), trace.warn)


def _ranking(plan: Plan, metrics: Mapping[str, float]) -> tuple[float, float]:
    """Returns a key that is larger for a better evaluation: `eval.score`, then the total return."""
    score, sign = plan.evaluation.score, {"max": 1, "min": -1, None: 0}[plan.evaluation.goal]
    names = [f"eval/{group}/return" for group in plan.scored_groups]
    return (
        sign * metrics[score] if score and score in metrics else -inf,
        sum(metrics[name] for name in names if name in metrics),
    )
