"""Matches the points of a resumed sweep's grid to the folders of its jobs."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from shapewright.config.launch import Launch, with_job_folder
from shapewright.config.loader import APP
from shapewright.config.sweeps import job_identity
from shapewright.runs.folder import RunFolder

_STARTUP_FILES = {".hydra", ".lock", f"{APP}.log"}


def match_jobs(points: Sequence[list[str]], jobs: Sequence[RunFolder]) -> list[RunFolder | None]:
    """Returns, for each list of overrides, the most advanced job that has them, or None."""
    by_identity = defaultdict(list)
    for job in sorted(jobs, key=lambda job: -job.outcome().frames):
        by_identity[job_identity(job.outcome().overrides)].append(job)
    candidates = (by_identity[job_identity(point)] for point in points)
    return [matching.pop(0) if matching else None for matching in candidates]


def in_free_folders(launch: Launch, sweep: Path, points: dict[int, list[str]]) -> list[list[str]]:
    """Returns each new job's overrides, plus overrides that give it an unused folder in `sweep`.

    `points` has the overrides by grid position, which is the job's number if that folder is free.
    """
    subdirs = {position: launch.job_subdir(point) for position, point in points.items()}
    taken: set[str] = set()

    def is_free(name: str) -> bool:
        path = sweep / name
        if name in taken or path.is_file():
            return False
        return all(entry.name in _STARTUP_FILES for entry in path.glob("*"))

    launches = {}
    for position in sorted(points, key=lambda position: not is_free(subdirs[position](position))):
        subdir = subdirs[position]
        number, name = position, subdir(position)
        if not is_free(name):
            if subdir(0) != subdir(1):
                number = next(number for number in count() if is_free(subdir(number)))
                name = subdir(number)
            else:
                name = next(filter(is_free, (f"{subdir(0)}-{copy}" for copy in count(2))))
        taken.add(name)
        launches[position] = with_job_folder(points[position], number, name, has_begun=False)
    return [launches[position] for position in points]
