"""Each task's main score by method, and the methods compared across tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean

import numpy as np

from shapewright.reporting import statistics
from shapewright.reporting.grouping import Config, grouped
from shapewright.reporting.measures import Measure, result_of
from shapewright.reporting.runs import Run
from shapewright.reporting.statistics import Estimate, Scores
from shapewright.tracking.scores import DEFAULT_SCORES

THRESHOLDS = np.linspace(0, 1, 101)
_IN_WORDS = dict(
    zip(DEFAULT_SCORES, ("evaluation return", "training return", "held-out accuracy"), strict=True)
)
_MOST_COMPARED = 6
"""With more methods, only the best is compared with each other one."""


@dataclass(frozen=True)
class TaskScores:
    """What a task is judged by."""

    final: Measure
    curve: Measure
    """The same figure if it was measured more than once, or else that of training."""
    is_lower_better: bool


@dataclass(frozen=True)
class Comparison:
    """The methods that have a score in every task. Each is given by one of its configs."""

    methods: list[Config]
    iqm: list[Estimate]
    profiles: list[list[Estimate]]
    """For each method, the share of its runs above each of `THRESHOLDS`."""
    improvements: list[tuple[Config, Config, Estimate]]
    notes: list[str]


def task_scores(configs: Sequence[Config]) -> list[TaskScores]:
    """A task's score is `eval.score`, or else the first default one that all its runs have."""
    found = []
    for task, alike in grouped(
        (each for each in configs if each.finished), lambda c: c.task
    ).items():
        runs = [run for config in alike for run in config.finished]
        chosen = {run.config.get("eval.score", "null") for run in runs}
        forms = [*(chosen - {"null"} if len(chosen) == 1 else ()), *DEFAULT_SCORES]
        if form := next((f for f in forms if all(_has(run, f) for run in runs)), None):
            final, training = (_measure(task, alike, f) for f in (form, form.removeprefix("eval/")))
            is_curve = any(len(each.curve) > 1 for each in final.results)
            has_training = any(each.curve for each in training.results)
            is_lower = form in chosen and all(run.plan and run.plan.goal == "min" for run in runs)
            found.append(
                TaskScores(final, training if has_training and not is_curve else final, is_lower)
            )
    return found


def _names(run: Run, form: str) -> list[str]:
    groups = run.plan.scored_groups if run.plan else []
    return list(dict.fromkeys(form.replace("{}", group) for group in groups))


def _has(run: Run, form: str) -> bool:
    names = _names(run, form)
    return bool(names) and any(line.keys() >= set(names) for line in run.lines)


def _measure(task: str, configs: Sequence[Config], form: str) -> Measure:
    """The groups' mean stands in for the first one's figure."""
    first = configs[0].finished[0]
    metric = _names(first, form)[0]

    def averaged(run: Run) -> Run:
        names = _names(run, form)
        lines = [
            {run.unit: line[run.unit]}
            | (
                {metric: fmean(map(line.__getitem__, names))}
                if names and line.keys() >= set(names)
                else {}
            )
            for line in run.lines
        ]
        return replace(run, lines=lines)

    results = [
        result_of(replace(each, runs=tuple(map(averaged, each.runs))), metric) for each in configs
    ]
    return Measure(task, first.unit, _IN_WORDS.get(form, form), results)


def compared(tasks: Sequence[TaskScores]) -> Comparison | None:
    """Returns None unless there are several tasks, and a method with a score in each."""
    by_task = [dict(_normalised(task)) for task in tasks]
    configs = {each.config.method: each.config for task in tasks for each in task.final.results}
    whole = [method for method in configs if all(method in each for each in by_task)]
    if len(tasks) < 2 or not whole:
        return None
    scores = {method: [each[method] for each in by_task] for method in whole}
    iqm = {method: statistics.stratified_iqm(own) for method, own in scores.items()}
    ranked = sorted(whole, key=lambda method: -iqm[method].iqm)
    pairs = [
        p for p in combinations(ranked, 2) if len(ranked) <= _MOST_COMPARED or p[0] == ranked[0]
    ]
    notes = [
        f"{method} lacks a score in some task, and is left out"
        for method in configs
        if method not in whole
    ]
    return Comparison(
        [configs[method] for method in whole],
        list(iqm.values()),
        [statistics.profile(own, THRESHOLDS) for own in scores.values()],
        [(configs[a], configs[b], statistics.improvement(scores[a], scores[b])) for a, b in pairs],
        notes,
    )


def summary_notes(
    configs: Sequence[Config], tasks: Sequence[TaskScores], comparison: Comparison | None
) -> list[str]:
    """Says what the summary leaves out, or why there is none. One task needs no summary."""
    named = dict.fromkeys(c.task for c in configs if any(run.plan for run in c.runs))
    if len(named) < 2:
        return []
    scored = {task.final.env for task in tasks}
    notes = [
        f"{task} is left out of the summary: no run finished, or its runs share no score"
        for task in named
        if task not in scored
    ]
    if comparison:
        return notes + comparison.notes
    if len(tasks) < 2:
        return [*notes, "Fewer than two tasks have a score, so there is no summary"]
    return [*notes, "No method has a score in every task, so there is no summary"]


def _normalised(task: TaskScores) -> Iterator[tuple[str, Scores]]:
    """Yields each method's scores, where the task's worst run is 0 and its best 1."""
    sign = -1 if task.is_lower_better else 1
    finals = {r.config.method: sign * np.sort(r.finals) for r in task.final.results if r.finals}
    every = np.concatenate([[], *finals.values()])
    for method, own in finals.items():
        yield method, (own - every.min()) / span if (span := np.ptp(every)) else own * 0 + 0.5
