"""Estimates across seeds, and across tasks as in Agarwal et al. 2021, with bootstrap intervals."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 10_000
Scores = NDArray[np.float64]
"""One method's runs in one task."""
_TAILS = (0.025, 0.975)


class Estimate(NamedTuple):
    """A figure, mostly an interquartile mean, and its interval. One value gives no interval."""

    iqm: float
    low: float | None = None
    high: float | None = None


def estimate(values: Sequence[float]) -> Estimate:
    """The same values give the same result, in whatever order and whatever else is estimated."""
    ranked = np.sort(np.asarray(values, dtype=np.float64))
    iqm = float(ranked[_middle(len(ranked))].mean())
    if len(ranked) < 2:
        return Estimate(iqm)
    low, high = np.quantile(ranked[_resampled_ranks(len(ranked))].mean(axis=-1), _TAILS)
    return Estimate(iqm, float(low), float(high))


def stratified_iqm(tasks: Sequence[Scores]) -> Estimate:
    """Returns the interquartile mean of all runs. Each task's runs are resampled on their own."""
    runs, middle = _with_resamples(tasks), _middle(sum(map(len, tasks)))
    order = np.argsort(runs)
    # A run covers as many ranks as its weight, and counts by the part that is in the middle.
    ends = np.cumsum(_weights(tasks)[order], -1).clip(middle.start, middle.stop)
    parts = np.diff(ends, prepend=middle.start)
    return _estimate(np.average(np.take_along_axis(runs, order, -1), -1, parts), tasks)


def profile(tasks: Sequence[Scores], thresholds: Scores) -> list[Estimate]:
    """Returns the share of all runs that lie above each threshold."""
    runs, weights = _with_resamples(tasks), _weights(tasks)
    return [_estimate((runs > each) @ weights / len(weights), tasks) for each in thresholds]


def improvement(ours: Sequence[Scores], theirs: Sequence[Scores]) -> Estimate:
    """Returns the chance that a run of ours beats one of theirs in a task. A tie counts half."""
    rng, chances = np.random.default_rng(0), []
    for first, second in zip(ours, theirs, strict=True):
        wins = (np.sign(first[:, None] - second) + 1) / 2
        own, other = (_shares(rng, len(each)) for each in (first, second))
        chances.append((own @ wins * other).sum(-1))
    return _estimate(np.mean(chances, 0), [*ours, *theirs])


def _weights(tasks: Sequence[Scores]) -> Scores:
    """Returns a weight for each run, 1 on average, with which all tasks count equally."""
    counts = np.array([len(runs) for runs in tasks])
    return np.repeat(counts.mean() / counts, counts)


def _with_resamples(tasks: Sequence[Scores]) -> Scores:
    """Returns `[1 + resample, run]`: all runs as they are, and then resampled within each task."""
    rng = np.random.default_rng(0)
    return np.hstack([np.vstack([own, rng.choice(own, (RESAMPLES, len(own)))]) for own in tasks])


def _shares(rng: np.random.Generator, count: int) -> Scores:
    """Returns `[1 + resample, run]`: each run's share in the sample, and in the resamples."""
    even = np.full(count, 1 / count)
    return np.vstack([even, rng.multinomial(count, even, RESAMPLES) / count])


def _estimate(figures: Scores, tasks: Sequence[Scores]) -> Estimate:
    """Takes a figure of the sample, followed by those of the resamples."""
    if max(map(len, tasks)) < 2:
        return Estimate(float(figures[0]))
    return Estimate(float(figures[0]), *map(float, np.quantile(figures[1:], _TAILS)))


def _middle(count: int) -> slice:
    """Without the lowest and the highest quarter, each rounded down."""
    return slice(count // 4, count - count // 4)


@cache
def _resampled_ranks(count: int) -> NDArray[np.int64]:
    """The middle ranks of each resample. Sorting them once spares sorting every resample."""
    draws = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    return np.sort(draws)[:, _middle(count)]
