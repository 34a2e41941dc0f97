"""Estimates across seeds, and across tasks as in Agarwal et al. 2021, with bootstrap intervals."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 10_000
Scores = NDArray[np.float64]
"""The final scores of one method's runs in one task."""
_TAILS = (0.025, 0.975)


class Estimate(NamedTuple):
    """A statistic, usually the interquartile mean, with a 95% interval if it has 2+ samples."""

    iqm: float
    low: float | None = None
    high: float | None = None


def estimate(values: Sequence[float]) -> Estimate:
    """Returns the interquartile mean and its bootstrap interval. Ignores the values' order."""
    ranked = np.sort(np.asarray(values, dtype=np.float64))
    iqm = ranked[_middle(len(ranked))].mean()
    resampled = ranked[_resampled_ranks(len(ranked))].mean(axis=-1)
    return _estimate(np.append(iqm, resampled), [ranked])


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
    return [_estimate((runs > level) @ weights / len(weights), tasks) for level in thresholds]


def improvement(method: Sequence[Scores], baseline: Sequence[Scores]) -> Estimate:
    """Returns the probability that a run of `method` beats one of `baseline`. Ties count half."""
    rng, chances = np.random.default_rng(0), []
    for first, second in zip(method, baseline, strict=True):
        wins = (np.sign(first[:, None] - second) + 1) / 2
        first_shares, second_shares = (_shares(rng, len(runs)) for runs in (first, second))
        chances.append((first_shares @ wins * second_shares).sum(-1))
    return _estimate(np.mean(chances, 0), [*method, *baseline])


def _weights(tasks: Sequence[Scores]) -> Scores:
    """Returns a weight for each run, 1 on average, with which all tasks count equally."""
    counts = np.array([len(runs) for runs in tasks])
    return np.repeat(counts.mean() / counts, counts)


def _with_resamples(tasks: Sequence[Scores]) -> Scores:
    """Returns `[1 + resample, run]`: all runs as they are, and then resampled within each task."""
    rng = np.random.default_rng(0)
    return np.hstack([np.vstack([t, rng.choice(t, (RESAMPLES, len(t)))]) for t in tasks])


def _shares(rng: np.random.Generator, count: int) -> Scores:
    """Returns `[1 + resample, run]`: each run's share in the sample, and in the resamples."""
    even = np.full(count, 1 / count)
    return np.vstack([even, rng.multinomial(count, even, RESAMPLES) / count])


def _estimate(values: Scores, tasks: Sequence[Scores]) -> Estimate:
    """Returns the percentile interval. `values` has the sample's statistic, then the resamples'."""
    if max(map(len, tasks)) < 2:
        return Estimate(float(values[0]))
    return Estimate(float(values[0]), *map(float, np.quantile(values[1:], _TAILS)))


def _middle(count: int) -> slice:
    """Returns the ranks between the lowest and the highest quarter, each rounded down."""
    return slice(count // 4, count - count // 4)


@cache
def _resampled_ranks(count: int) -> NDArray[np.int64]:
    """Returns the middle ranks of each resample, so that no estimate has to sort resamples."""
    ranks = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    return np.sort(ranks)[:, _middle(count)]
