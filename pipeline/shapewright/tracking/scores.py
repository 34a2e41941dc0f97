"""A run's final figures, from its metrics."""

from collections.abc import Collection, Sequence
from statistics import fmean

from shapewright.tracking.sink import Metrics

LAST = 10
"""A final training return is the mean over this many iterations."""


def final(lines: Sequence[Metrics], name: str, groups: Collection[str]) -> float | None:
    """Any other is the last iteration's: an earlier evaluation never stands in for that."""
    is_training_return = any(name == f"{group}/return" for group in groups)
    values = [line[name] for line in lines[-LAST if is_training_return else -1 :] if name in line]
    return fmean(values) if values else None
