"""Computes each config's curves and final scores."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from shapewright.diagnostics.wording import counted
from shapewright.reporting.grouping import Config, group_by
from shapewright.reporting.names import GROUP, metric_title
from shapewright.reporting.runs import Run
from shapewright.reporting.settings import plain
from shapewright.reporting.statistics import Estimate, estimate
from shapewright.tracking.scores import final

Series = dict[float, float]
"""A metric's values by frame count (update count if offline), in increasing order of that count."""

_MOST_POINTS = 100
_DEPENDS_ON_SAMPLING = re.compile(r"eval/.+/(?!(sampled|greedy)_return$)[^/]+")


@dataclass(frozen=True)
class Result:
    """One metric of one config. `curve` and `score` are interquartile means over the seeds.

    `finals` has each finished run's final value, and `partial` the curves of unfinished runs.
    """

    config: Config
    curve: dict[float, Estimate]
    partial: list[Series]
    finals: list[float]
    score: Estimate | None
    actions: str = ""
    """`sampled` or `greedy`, or the count of each: how the runs chose actions in evaluation."""

    @property
    def note(self) -> str:
        finished = len(self.config.finished)
        if not finished:
            return "no run finished"
        notes = ["one seed, so no interval"] if len(self.finals) == 1 else []
        if lacking := finished - len(self.finals):
            notes.append(f"no final value in {lacking} of {finished} finished runs")
        return "; ".join(notes)


@dataclass(frozen=True)
class Measure:
    """All configs' results for one metric in one task. Each Measure gets its own panel."""

    task: str
    unit: str
    metric: str
    results: list[Result]
    pattern: str
    """The metric with `GROUP` for its group's name. It is the same in all tasks."""
    group: str = ""

    @property
    def task_title(self) -> str:
        return self.results[0].config.task_title

    def title(self, names: Mapping[str, str]) -> str:
        """Returns the metric's name in a figure or a table. `names` has the user's own."""
        title = metric_title(self.pattern)
        return plain(names.get(self.metric) or names.get(self.pattern) or names.get(title, title))


def measures_of(configs: Sequence[Config], extra: Sequence[str] = ()) -> list[Measure]:
    """Returns a Measure for each task and metric: the default metrics, and the `extra` ones."""
    measures = []
    for (task, unit), members in group_by(configs, lambda c: (c.task, c.reference.unit)).items():
        results: dict[str, list[Result]] = {}
        for config in members:
            for metric in dict.fromkeys(m for run in config.runs for m in _metrics(run, extra)):
                results.setdefault(metric, []).append(result_of(config, metric))
        groups = [group for c in members if c.reference.plan for group in c.reference.plan.groups]
        measures += [
            Measure(task, unit, name, results[name], *_pattern(name, groups)) for name in results
        ]
    return measures


def _pattern(metric: str, groups: Collection[str]) -> tuple[str, str]:
    """Returns `("eval/GROUP/return", "red")` for `eval/red/return`. The group may be empty."""
    parts = metric.split("/")
    if places := [index for index, part in enumerate(parts[:-1]) if part in groups]:
        group, parts[places[-1]] = parts[places[-1]], GROUP
        return "/".join(parts), group
    return metric, ""


def for_group(pattern: str, group: str) -> str:
    return "/".join(group if part == GROUP else part for part in pattern.split("/"))


def _metrics(run: Run, extra: Sequence[str]) -> Iterator[str]:
    """Yields the names of the metrics to plot for a run: returns, win rates, `extra` and so on.

    Losses are included only for an offline run, or for a group that logged nothing else.
    """
    if run.plan is None:
        return
    logged = dict.fromkeys(name for line in run.lines for name in line)
    for group in run.plan.groups:
        played = [f"{group}/{name}" for name in ("return", "win_rate", *run.plan.infos)]
        names = [name for base in played for name in (base, f"eval/{base}") if name in logged]
        names += [
            name for name in logged if name.startswith("eval/") and name.split("/", 2)[-1] in played
        ]
        names += [name for name in logged if name.startswith(f"held_out/{group}/")]
        if run.plan.is_offline or (run.is_finished and not names):
            names += [name for name in logged if name.startswith(f"{group}/loss_")]
        yield from names
    requested = (for_group(pattern, group) for pattern in extra for group in run.plan.groups)
    yield from (
        name for name in (run.config.get("eval.score"), *requested) if name and name in logged
    )


def result_of(config: Config, metric: str) -> Result:
    scored, finals = [], []
    for run in config.finished:
        value = final(run.lines, metric, run.plan.groups, run.plan.infos) if run.plan else None
        if value is not None:
            scored.append(run)
            finals.append(value)
    aborted = [r for r in config.runs if r.plan and r.status not in ("finished", "repeated")]
    series, finished = _series([*config.finished, *aborted], metric), len(config.finished)
    curve = _across_seeds(list(filter(None, series[:finished])))
    partial = list(filter(None, series[finished:]))
    is_saved = any(metric.startswith(f"eval/{name}/") for run in scored for name in run.saved)
    actions = _actions(scored) if _DEPENDS_ON_SAMPLING.fullmatch(metric) and not is_saved else ""
    return Result(config, curve, partial, finals, estimate(finals) if finals else None, actions)


def _actions(runs: Sequence[Run]) -> str:
    sampled, greedy = (sum(run.sampled is way for run in runs) for way in (True, False))
    if sampled and greedy:
        return f"sampled in {counted(sampled, 'run')}, greedy in {greedy}"
    return "sampled" if sampled else "greedy" if greedy else ""


def _series(runs: Sequence[Run], metric: str) -> list[Series]:
    """Returns each run's curve. Long curves are averaged in bins that all the runs share."""
    curves = [{line[r.unit]: line[metric] for line in r.lines if metric in line} for r in runs]
    steps = sorted({step for curve in curves for step in curve})
    if len(steps) <= _MOST_POINTS:
        return curves
    bins = np.array_split(np.array(steps), _MOST_POINTS)
    bin_end = {float(step): float(members[-1]) for members in bins for step in members}
    binned = [group_by(curve.items(), lambda point: bin_end[point[0]]) for curve in curves]
    return [{end: fmean(value for _, value in curve[end]) for end in curve} for curve in binned]


def _across_seeds(seeds: Sequence[Series]) -> dict[float, Estimate]:
    """Returns the IQM and its interval over the seeds at each step, interpolating each curve."""
    steps = sorted({step for series in seeds for step in series})
    rows = [np.interp(steps, list(s), list(s.values()), left=np.nan, right=np.nan) for s in seeds]
    return {
        step: estimate([value for value in column if not np.isnan(value)])
        for step, column in zip(steps, zip(*rows, strict=True), strict=True)
    }
