"""Which metrics to show, and each config's curve and final score in them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from shapewright.diagnostics.wording import counted
from shapewright.reporting.grouping import Config, grouped
from shapewright.reporting.runs import Run
from shapewright.reporting.statistics import Estimate, estimate
from shapewright.tracking.scores import final

Series = dict[float, float]
"""A metric's values by step, in rising order."""

_MOST_POINTS = 100
_OF_THE_BETTER_WAY = re.compile(r"eval/.+/(?!(sampled|greedy)_return$)[^/]+")


@dataclass(frozen=True)
class Result:
    """One config in one metric. Only `partial` holds anything of runs that did not finish."""

    config: Config
    curve: dict[float, Estimate]
    partial: list[Series]
    finals: list[float]
    score: Estimate | None
    actions: str = ""
    """Of a metric of evaluation, whether the runs' actions were sampled or greedy."""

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
    """A metric in one task. Returns of different tasks share no scale, so they share no axes."""

    env: str
    unit: str
    metric: str
    results: list[Result]


def measures_of(configs: Sequence[Config], asked: Sequence[str] = ()) -> list[Measure]:
    measures = []
    for (env, unit), alike in grouped(configs, _setting).items():
        shown = [{m: None for run in config.runs for m in _metrics(run, asked)} for config in alike]
        for metric in dict.fromkeys(metric for metrics in shown for metric in metrics):
            having = [c for c, metrics in zip(alike, shown, strict=True) if metric in metrics]
            measures.append(Measure(env, unit, metric, [result_of(c, metric) for c in having]))
    return measures


def _setting(config: Config) -> tuple[str, str]:
    return config.task, next((run.unit for run in config.runs if run.plan), "")


def _metrics(run: Run, asked: Sequence[str]) -> Iterator[str]:
    """Yields returns, win rates, `env.metrics`, held-out figures, `eval.score` and `asked`.

    Losses too, offline or where a whole run has nothing else.
    """
    if run.plan is None:
        return
    logged = dict.fromkeys(name for line in run.lines for name in line)
    for group in run.plan.groups:
        played = [f"{group}/{name}" for name in ("return", "win_rate", *run.plan.infos)]
        names = [name for each in played for name in (each, f"eval/{each}") if name in logged]
        names += [name for name in logged if name.startswith(f"held_out/{group}/")]
        if run.plan.is_offline or (run.counts and not names):
            names += [name for name in logged if name.startswith(f"{group}/loss_")]
        yield from names
    yield from (name for name in (run.config.get("eval.score"), *asked) if name and name in logged)


def result_of(config: Config, metric: str) -> Result:
    found = [
        final(run.lines, metric, run.plan.groups, run.plan.infos) if run.plan else None
        for run in config.finished
    ]
    scored = [run for run, value in zip(config.finished, found, strict=True) if value is not None]
    finals = [value for value in found if value is not None]
    died = [run for run in config.runs if run.plan and run.status not in ("finished", "repeated")]
    series, finished = _series([*config.finished, *died], metric), len(config.finished)
    return Result(
        config,
        _across_seeds([each for each in series[:finished] if each]),
        [each for each in series[finished:] if each],
        finals,
        estimate(finals) if finals else None,
        _actions(scored) if _OF_THE_BETTER_WAY.fullmatch(metric) else "",
    )


def _actions(runs: Sequence[Run]) -> str:
    sampled, greedy = (sum(run.sampled is way for run in runs) for way in (True, False))
    if sampled and greedy:
        return f"sampled in {counted(sampled, 'run')}, greedy in {greedy}"
    return "sampled" if sampled else "greedy" if greedy else ""


def _series(runs: Sequence[Run], metric: str) -> list[Series]:
    """Too many steps to draw are averaged in stretches, which are the same for all the runs."""
    found = [{line[r.unit]: line[metric] for line in r.lines if metric in line} for r in runs]
    steps = sorted({step for series in found for step in series})
    if len(steps) <= _MOST_POINTS:
        return found
    stretches = np.array_split(np.array(steps), _MOST_POINTS)
    end = {float(step): float(stretch[-1]) for stretch in stretches for step in stretch}
    return [
        {
            at: fmean(map(each.__getitem__, near))
            for at, near in grouped(each, end.__getitem__).items()
        }
        for each in found
    ]


def _across_seeds(seeds: Sequence[Series]) -> dict[float, Estimate]:
    """A seed is interpolated between its own values, and is absent before and after them."""
    steps = sorted({step for series in seeds for step in series})
    rows = [np.interp(steps, list(s), list(s.values()), left=np.nan, right=np.nan) for s in seeds]
    return {
        step: estimate([value for value in column if not np.isnan(value)])
        for step, column in zip(steps, zip(*rows, strict=True), strict=True)
    }
