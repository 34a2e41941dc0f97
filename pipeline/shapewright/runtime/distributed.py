"""Sums statistics over the processes of a run.

Every process must make the same calls in the same order. With one process, they return their input.
"""

from shapewright.backend.collectives import (
    max_over_processes,
    mean_over_processes,
    rank,
    sum_over_processes,
    world_size,
)

__all__ = ["max_over_processes", "mean_over_processes", "rank", "sum_over_processes", "world_size"]
