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
    """A statistic, usually the interquartile mean, and its 95% interval (None for one sample)."""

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
    """Returns the interquartile mean of all tasks' runs, with a bootstrap stratified by task."""
    runs, middle = _with_resamples(tasks), _middle(sum(map(len, tasks)))
    order = np.argsort(runs)
    # A run covers as many ranks as its weight, and counts by the part that is in the middle.
    ends = np.cumsum(_weights(tasks)[order], -1).clip(middle.start, middle.stop)
    parts = np.diff(ends, prepend=middle.start)
    return _estimate(np.average(np.take_along_axis(runs, order, -1), -1, parts), tasks)


def profile(tasks: Sequence[Scores], thresholds: Scores) -> list[Estimate]:
    """Returns the performance profile: the share of all runs that score above each threshold."""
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
    """Returns all tasks' scores side by side: row 0 is real, the rest are bootstrap resamples."""
    rng = np.random.default_rng(0)
    return np.hstack([np.vstack([t, rng.choice(t, (RESAMPLES, len(t)))]) for t in tasks])


def _shares(rng: np.random.Generator, count: int) -> Scores:
    """Returns bootstrap weights `[1 + resample, run]`. Each row sums to 1, and row 0 is uniform."""
    even = np.full(count, 1 / count)
    return np.vstack([even, rng.multinomial(count, even, RESAMPLES) / count])


def _estimate(values: Scores, tasks: Sequence[Scores]) -> Estimate:
    """Returns `values[0]`, the statistic, with the 95% interval of the bootstraps `values[1:]`."""
    if max(map(len, tasks)) < 2:
        return Estimate(float(values[0]))
    return Estimate(float(values[0]), *map(float, np.quantile(values[1:], _TAILS)))


def _middle(count: int) -> slice:
    return slice(count // 4, count - count // 4)


@cache
def _resampled_ranks(count: int) -> NDArray[np.int64]:
    """Returns, for each bootstrap resample of `count` sorted values, its middle half's indices."""
    ranks = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    return np.sort(ranks)[:, _middle(count)]
