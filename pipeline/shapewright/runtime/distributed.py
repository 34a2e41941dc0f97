"""Data parallelism: what the processes of one run exchange, and what they do if one is lost.

Every process must make the same calls in the same order. In a run of one process, none does
anything.
"""

from shapewright.backend.collectives import (
    max_over_processes,
    mean_over_processes,
    rank,
    sum_over_processes,
    world_size,
)

__all__ = ["max_over_processes", "mean_over_processes", "rank", "sum_over_processes", "world_size"]
