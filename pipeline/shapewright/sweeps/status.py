"""Reads the state of a sweep's or a study's jobs, and estimates the time left."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.outputs import RECEIPTS, naming_failure, write_text
from shapewright.runs.folder import SWEEP
from shapewright.runs.locking import is_locked
from shapewright.tracking.run_files import METRICS, OUTCOME, PLAN, runs_under

_JOBS = f"{RECEIPTS}/jobs.json"
_TAIL_BYTES = 2**16
State = Literal["finished", "running", "waiting", "failed", "stopped", "killed", "damaged"]


@dataclass(frozen=True)
class JobStatus:
    """One job. It is `waiting` if it has not begun, or if a running sweep has yet to resume it."""

    name: str
    status: State
    overrides: Sequence[str] = ()
    frames: int = 0
    total_frames: int | None = None
    seconds: float = 0
    score: float | None = None
    error: str | None = None
    warnings: Sequence[str] = ()

    @property
    def duration(self) -> float | None:
        """The seconds that the whole run has taken or, at its pace so far, will take."""
        has_pace = self.frames and self.total_frames and self.seconds
        return self.seconds * (self.total_frames or 0) / self.frames if has_pace else None


@dataclass(frozen=True)
class Status:
    """A folder's jobs. `total` also counts a sweep's jobs that have no folder yet."""

    jobs: Sequence[JobStatus]
    total: int
    seconds_left: float | None
    """An estimate, or None if no job is running or none has shown its pace."""

    @property
    def counts(self) -> Counter[str]:
        return Counter[str](job.status for job in self.jobs) + Counter(
            waiting=self.total - len(self.jobs)
        )


def write_job_list(
    folder: Path,
    count: int,
    *,
    named: Mapping[str, Sequence[str]] | None = None,
    dropped: Collection[str] = (),
) -> None:
    """Records which jobs a folder should have, for `StatusReader`.

    `named` has a study's jobs, each with its task and method. A sweep's jobs are all the runs in
    its folder, apart from those that were `dropped` from its grid.
    """
    with naming_failure(folder / RECEIPTS):
        (folder / RECEIPTS).mkdir(exist_ok=True)
    write_text(
        folder / _JOBS, json.dumps({"count": count, "named": named, "dropped": sorted(dropped)})
    )


class StatusReader:
    """Reads a folder's Status. Later calls read only the jobs whose outcome may have changed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._finished: dict[str, tuple[int, JobStatus]] = {}

    def read(self, *, is_launching: bool | None = None) -> Status:
        """`is_launching` says whether the sweep's own process is alive. None asks its lock."""
        listed = _json(self._folder / _JOBS)
        pairs = listed.get("named") or dict.fromkeys(
            self._sweep_jobs(listed.get("dropped", ())), ("", "")
        )
        if not (pairs or listed):
            fix = "name the folder of a study, a sweep or a run"
            raise Fault(FOLDER_UNUSABLE(f"`{self._folder}` holds no run", help=fix))
        is_launching = is_locked(self._folder) if is_launching is None else is_launching
        jobs = [self._job(name, is_launching) for name in pairs]
        total = max(listed.get("count", 0), len(jobs))
        return Status(jobs, total, _seconds_left(jobs, pairs, total - len(jobs), is_launching))

    def _sweep_jobs(self, dropped: Collection[str]) -> list[str]:
        runs = [run.relative_to(self._folder) for run in runs_under(self._folder)]
        if (self._folder / SWEEP).exists():  # a sweep in a folder below has its own jobs
            runs = [
                run
                for run in runs
                if not any((self._folder / p / SWEEP).exists() for p in run.parents[:-1])
            ]
        return [run.as_posix() for run in runs if run.as_posix() not in dropped]

    def _job(self, name: str, is_launching: bool) -> JobStatus:
        folder = self._folder / name
        try:
            modified = (folder / OUTCOME).stat().st_mtime_ns
        except OSError:
            return JobStatus(name, "waiting")
        if self._finished.get(name, (None,))[0] == modified:
            return self._finished[name][1]
        outcome, last = _json(folder / OUTCOME), _last_metrics(folder / METRICS)
        status, frames = outcome.get("status", "damaged"), int(last.get("frames", 0))
        total = frames
        if status != "finished":
            plan = _json(folder / PLAN)
            total = plan.get("iterations", 0) * plan.get("frames_per_batch", 0)
        if status == "running" and not is_locked(folder):
            status = _json(folder / OUTCOME).get("status", "damaged").replace("running", "killed")
        if is_launching and status in ("killed", "stopped"):
            status = "waiting"
        job = JobStatus(
            name,
            status,
            outcome.get("overrides", ()),
            frames,
            total or None,
            last.get("seconds", 0),
            outcome.get("score"),
            outcome.get("error"),
            [f"{warning['code']}: {warning['message']}" for warning in outcome.get("warnings", ())],
        )
        if outcome.get("status") == "finished":
            self._finished[name] = modified, job
        return job


def _seconds_left(
    jobs: Sequence[JobStatus], pairs: Mapping[str, Sequence[str]], unlisted: int, is_launching: bool
) -> float | None:
    """Assumes that a job takes as long as others of its task and method, its method, or any."""
    durations = defaultdict(list)

    def kinds(job: JobStatus) -> list[tuple[str, ...]]:
        return [tuple(pairs[job.name][start:]) for start in range(3)]

    for job in jobs:
        for kind in kinds(job) if job.duration else ():
            durations[kind].append(job.duration or 0)
    means = {kind: fmean(values) for kind, values in durations.items()}

    def remaining(job: JobStatus) -> float:
        return (
            job.duration or next(means[kind] for kind in kinds(job) if kind in means)
        ) - job.seconds

    if not (means and (is_launching or any(job.status == "running" for job in jobs))):
        return None
    running = [remaining(job) for job in jobs if job.status == "running"]
    waiting = [remaining(job) for job in jobs if job.status == "waiting"] + [means[()]] * unlisted
    work = [*running, *(waiting if is_launching else ())]
    return max([0, *work, sum(work) / len(running)]) if running else None


def _json(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _last_metrics(path: Path) -> dict[str, Any]:
    """Returns the last complete line of a run's metrics, without reading the earlier ones."""
    with suppress(OSError, ValueError, TypeError, IndexError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return dict(json.loads(file.read().rsplit(b"\n", 2)[-2]))
    return {}
