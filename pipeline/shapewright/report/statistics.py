"""The interquartile mean across seeds, and its bootstrap interval."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 10_000
_TAILS = (0.025, 0.975)


class Estimate(NamedTuple):
    """An interquartile mean and its interval. One value gives no interval."""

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


def _middle(count: int) -> slice:
    """Without the lowest and the highest quarter, each rounded down."""
    return slice(count // 4, count - count // 4)


@cache
def _resampled_ranks(count: int) -> NDArray[np.int64]:
    """The middle ranks of each resample. Sorting them once spares sorting every resample."""
    draws = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    return np.sort(draws)[:, _middle(count)]
