"""Evaluates and films a run's learners, in the run's own env and in its `eval.tasks`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Literal

import numpy as np

from shapewright.acting.evaluation import (
    Evaluation,
    evaluate,
    evaluation_envs,
    evaluation_seed,
    new_rollout,
)
from shapewright.acting.opponents.assignments import Opponents
from shapewright.acting.opponents.players import Assignment
from shapewright.acting.recording import film
from shapewright.acting.rollout import do_nothing
from shapewright.backend.trace import Trace
from shapewright.diagnostics.fault import blaming
from shapewright.learning.learners import Learners, SourceRuns
from shapewright.learning.resizing import load_actors
from shapewright.plan import Plan
from shapewright.tracking import Sink


class Evaluator:
    """Scores learners of one Plan. `source_runs` has the runs that its frozen policies name."""

    def __init__(self, plan: Plan, source_runs: SourceRuns) -> None:
        self._plan = plan

        @cache
        def assignment(task: str | None) -> Assignment:
            return Opponents(
                plan.for_task(task) if task else plan, source_runs
            ).evaluation_assignment()

        self._assignment = assignment

    def try_envs(self, learners: Learners) -> None:
        """Resets each env that training does not begin in, so that an error in one shows early."""
        plan = self._plan
        if plan.evaluation.episodes or plan.evaluation.video:
            self._assignment(None)
        if plan.evaluation.episodes and (plan.dataset or plan.curriculum):
            _reset_once(learners, plan)
        for index in range(len(plan.curriculum)):
            with blaming(f"env.curriculum.{index}"):
                _reset_once(learners, plan.at_stage(index))
        for name in plan.evaluation.tasks:
            with blaming(f"eval.tasks.{name}"):
                self._assignment(name)
                actors = self._in_task(learners, name)
                _reset_once(actors, actors.plan)

    def evaluate(
        self,
        learners: Learners,
        *,
        sample: bool | Literal["auto"] | None,
        episodes: int | None = None,
        seed: int | None = None,
        before_step: Callable[[], None] = do_nothing,
    ) -> Evaluation:
        """Returns the result in the run's env. Its metrics include each task's, as `eval/TASK/...`.

        The tasks are played the way that won in the run's env, sampled or greedy.
        """
        policy, trace = learners.policy, learners.trace
        result = evaluate(
            policy,
            self._assignment(None),
            trace,
            sample=sample,
            episodes=episodes,
            seed=seed,
            before_step=before_step,
        )
        for name in self._plan.evaluation.tasks:
            with blaming(f"eval.tasks.{name}"):
                actors = self._in_task(learners, name)
                in_task = evaluate(
                    replace(actors.policy, sampled=result.sampled),
                    self._assignment(name),
                    actors.trace,
                    sample=sample if isinstance(sample, bool) else None,
                    episodes=episodes,
                    seed=seed,
                    before_step=before_step,
                )
            for metric, value in in_task.metrics.items():
                result.metrics[f"eval/{name}/{metric.removeprefix('eval/')}"] = value
        return result

    def film(
        self, learners: Learners, sample: bool | None = None, seed: int | None = None
    ) -> tuple[bytes, int]:
        """Returns a GIF of one episode, and its number of steps."""
        policy = replace(learners.policy, plan=self._plan.for_envs(1, render=True))
        trace = Trace(policy.plan, Sink(), learners.trace.warn)
        seed = evaluation_seed(self._plan) if seed is None else seed
        return film(policy, policy.exploring(sample), self._assignment(None), trace, seed)

    def _in_task(self, learners: Learners, name: str) -> Learners:
        """Returns learners with the same policies, built for a task's agents and shapes."""
        plan = self._plan.for_task(name).for_envs(learners.plan.envs)
        return load_actors(plan, learners, learners.trace.warn)


def _reset_once(learners: Learners, plan: Plan) -> None:
    envs = evaluation_envs(plan, plan.evaluation.episodes or 1)
    policy = replace(learners.policy, plan=plan.for_envs(envs))
    trace = Trace(policy.plan, Sink(), learners.trace.warn)
    with new_rollout(policy, (), None, trace, evaluation_seed(plan)) as rollout:
        rollout.reset(np.ones(envs, bool))
