"""A run's final figures, from its metrics."""

from collections.abc import Collection, Sequence
from statistics import fmean

from shapewright.tracking.sink import Metrics

LAST = 10
"""A final training return is the mean over this many iterations."""


def final(lines: Sequence[Metrics], name: str, groups: Collection[str]) -> float | None:
    """Any other is the last iteration's: an earlier evaluation never stands in for that."""
    is_of_episodes = any(name in (f"{g}/return", f"{g}/episode_length") for g in groups)
    values = [line[name] for line in lines[-LAST if is_of_episodes else -1 :] if name in line]
    return fmean(values) if values else None
