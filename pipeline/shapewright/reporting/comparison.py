"""Picks each task's main score, and compares the methods across tasks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean
from types import MappingProxyType

import numpy as np

from shapewright.checker.metrics import natural_goal
from shapewright.plan import Goal
from shapewright.reporting import statistics
from shapewright.reporting.grouping import Config, group_by
from shapewright.reporting.measures import Measure, Series, for_group, result_of
from shapewright.reporting.names import GROUP
from shapewright.reporting.runs import Run
from shapewright.reporting.statistics import Estimate, Scores
from shapewright.tracking.scores import DEFAULT_SCORES

THRESHOLDS = np.linspace(0, 1, 101)
_DEFAULT_SCORES = [template.format(GROUP) for template in DEFAULT_SCORES]
_MOST_COMPARED = 6
"""With more methods than this, only the best method is compared with the others."""


@dataclass(frozen=True)
class TaskScores:
    """The main score of each method (algorithm variant) in one task (env setup)."""

    final: Measure
    curve: Measure
    """The curve to plot: the evaluation score or, if evaluated once, the training score."""
    goal: Goal | None
    """Whether a higher or a lower score is better, or None if that is not known."""
    range: tuple[float, float] | None = None
    """The stated scores that count as 0 and as 1 when tasks are compared."""


@dataclass(frozen=True)
class Comparison:
    """The methods' normalised scores over all tasks: IQM, profiles, and chances of improvement."""

    methods: list[Config]
    iqm: list[Estimate]
    profiles: list[list[Estimate]]
    """For each method, the fraction of its runs above each normalised score in `THRESHOLDS`."""
    improvements: list[tuple[Config, Config, Estimate]]


def task_scores(
    configs: Sequence[Config],
    score: str | None = None,
    goal: Goal | None = None,
    ranges: Mapping[str, tuple[float, float]] = MappingProxyType({}),
) -> list[TaskScores]:
    """Returns each task's scores: by `score`, `eval.score`, or the first logged `DEFAULT_SCORES`.

    `ranges` adds to the ranges that a study states, which are those of the runs' own score.
    """
    scores = []
    for task, members in group_by((c for c in configs if c.finished), lambda c: c.task).items():
        chosen = [config for config in members if not config.is_baseline] or members
        runs = [run for config in chosen for run in config.finished]
        configured = {run.config.get("eval.score", "null") for run in runs}
        patterns = [*(configured - {"null"} if len(configured) == 1 else ()), *_DEFAULT_SCORES]
        own = next((p for p in patterns if all(_group_means(run, p) for run in runs)), None)
        pattern = score or own
        if not (pattern and any(_group_means(run, pattern) for run in runs)):
            continue
        final = curve = _measure(task, members, pattern)
        if not score and all(len(result.curve) <= 1 for result in final.results):
            training = _measure(task, members, pattern.removeprefix("eval/"))
            curve = training if any(result.curve for result in training.results) else final
        direction = goal or natural_goal(pattern)
        if not goal and pattern in configured:
            direction = "min" if all(run.plan and run.plan.goal == "min" for run in runs) else "max"
        stated = runs[0].place.range if runs[0].place and pattern == own else None
        scores.append(
            TaskScores(
                final, curve, direction, ranges.get(task, ranges.get(final.task_title, stated))
            )
        )
    return scores


def _names(run: Run, pattern: str) -> list[str]:
    """Returns `pattern`, such as `eval/GROUP/return`, filled in for each group that is scored."""
    groups = run.plan.scored_groups if run.plan else []
    return list(dict.fromkeys(for_group(pattern, group) for group in groups))


def _group_means(run: Run, pattern: str) -> Series:
    """Returns the curve of a metric such as `eval/GROUP/return`, averaged over the groups."""
    names = _names(run, pattern)
    lines = [line for line in run.lines if names and line.keys() >= set(names)]
    return {line[run.unit]: fmean(line[name] for name in names) for line in lines}


def _measure(task: str, configs: Sequence[Config], pattern: str) -> Measure:
    """Returns the configs' results for a metric like `GROUP/return`, averaged over the groups."""
    first = configs[0].finished[0]
    metric = _names(first, pattern)[0]  # the name decides how the final score is computed

    def averaged(run: Run) -> Run:
        lines = {line[run.unit]: {run.unit: line[run.unit]} for line in run.lines}
        for step, mean in _group_means(run, pattern).items():
            lines[step][metric] = mean
        return replace(run, lines=list(lines.values()))

    results = [result_of(replace(c, runs=tuple(map(averaged, c.runs))), metric) for c in configs]
    return Measure(task, first.unit, pattern, results, pattern)


def compared(tasks: Sequence[TaskScores]) -> Comparison | None:
    """Compares the methods scored in all tasks. None if there are none, or fewer than two tasks."""
    by_task = [dict(_normalised(task)) for task in tasks]
    configs = methods_of(tasks)
    complete = [method for method in configs if all(method in task for task in by_task)]
    if len(tasks) < 2 or not complete:
        return None
    scores = {method: [task[method] for task in by_task] for method in complete}
    iqm = {method: statistics.stratified_iqm(runs) for method, runs in scores.items()}
    ranked = sorted(complete, key=lambda method: -iqm[method].iqm)
    pairs = list(combinations(ranked, 2))
    if len(ranked) > _MOST_COMPARED:
        pairs = [(ranked[0], other) for other in ranked[1:]]
    return Comparison(
        [configs[method] for method in complete],
        list(iqm.values()),
        [statistics.profile(runs, THRESHOLDS) for runs in scores.values()],
        [(configs[a], configs[b], statistics.improvement(scores[a], scores[b])) for a, b in pairs],
    )


def methods_of(tasks: Sequence[TaskScores]) -> dict[str, Config]:
    """Returns one config of each method, by the method's name."""
    configs = [result.config for task in tasks for result in task.final.results]
    return {config.method: config for config in sorted(configs, key=lambda c: c.method_number)}


def summary_notes(
    configs: Sequence[Config], tasks: Sequence[TaskScores], comparison: Comparison | None
) -> list[str]:
    """Returns sentences on what the cross-task comparison leaves out, or on why there is none."""
    named = dict.fromkeys(c.task for c in configs if c.reference.plan)
    if len(named) < 2:
        return []
    scored = {task.final.task for task in tasks}
    notes = [
        f"{task} is left out of the summary: no run finished, or its runs share no score"
        for task in named
        if task not in scored
    ]
    if comparison:
        included = {config.method for config in comparison.methods}
        omitted = [method for method in methods_of(tasks) if method not in included]
        return notes + [f"{name} lacks a score in some task, and is left out" for name in omitted]
    if len(tasks) < 2:
        return [*notes, "Fewer than two tasks have a score, so there is no summary"]
    return [*notes, "No method has a score in every task, so there is no summary"]


def _normalised(task: TaskScores) -> Iterator[tuple[str, Scores]]:
    """Yields `(method, final scores)`, scaled so that the worse end of the task's range is 0 and
    the better end 1. Without a stated range, the ends are the task's worst and best run."""
    sign = -1 if task.goal == "min" else 1
    finals = {r.config.method: sign * np.sort(r.finals) for r in task.final.results if r.finals}
    ends = sign * np.array(task.range) if task.range else np.concatenate([[], *finals.values()])
    for method, scores in finals.items():
        span = np.ptp(ends)
        yield method, (scores - ends.min()) / span if span else np.full_like(scores, 0.5)
