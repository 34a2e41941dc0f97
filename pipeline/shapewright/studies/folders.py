"""Keeps each run of a study in its job's folder, and moves outdated runs aside."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from shapewright.diagnostics import Fault
from shapewright.outputs import naming_failure
from shapewright.runs.folder import Outcome, RunFolder
from shapewright.runs.locking import foreign_file
from shapewright.studies.identity import Identities
from shapewright.sweeps.task import DIGEST, job_key
from shapewright.tracking.run_files import SUPERSEDED, runs_under

_UNSAFE = re.compile(
    r"""[/\\:*?"<>|%]|^[._ ]|[. ]$|^w(?=andb$)|\.(?=(html|pdf|png|csv|tex|json|yaml)$)"""
)


class Job(NamedTuple):
    """A run that the study needs: its folder within the study's, and its overrides."""

    name: str
    overrides: list[str]

    @property
    def identity(self) -> tuple[str, ...]:
        return self.name, *self.overrides


def folder_name(name: str) -> str:
    """Returns a task's or method's name, with `%2F` and the like where a folder needs them."""
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)


class StudyRuns:
    """The runs in a study's folder as they are now. Runs that no study has made are ignored."""

    def __init__(self, folder: Path, identities: Identities) -> None:
        self._folder = folder
        self._outcomes: dict[str, Outcome] = {}
        self._names: dict[tuple[str, ...], list[str]] = {}
        """The folders of the usable runs, by `job_key`. The most advanced is last."""
        for path in runs_under(folder, everything=True):
            with suppress(Fault):  # launching the job reports a damaged outcome
                outcome = RunFolder(path).outcome()
                if any(text.startswith(DIGEST) for text in outcome.overrides):
                    self._outcomes[path.relative_to(folder).as_posix()] = outcome
        for name, outcome in sorted(self._outcomes.items(), key=lambda item: item[1].frames):
            run = RunFolder(folder / name)
            is_half_written = outcome.status == "running" and not run.has_begun
            if not is_half_written and (
                not outcome.has_copy or identities.has_current_code(run.code)
            ):
                self._names.setdefault(job_key(outcome.overrides), []).append(name)

    def outcome(self, job: Job) -> Outcome | None:
        """Returns the outcome of the job's run, wherever that is kept. None if it has none."""
        names = self._names.get(job_key(job.overrides), [])
        return self._outcomes[job.name if job.name in names else names[-1]] if names else None

    def is_in_place(self, job: Job) -> bool:
        return job.name in self._names.get(job_key(job.overrides), ())

    def arrange(self, jobs: Sequence[Job]) -> list[str]:
        """Moves each job's run into the job's folder, and all other runs into `_superseded`.

        So a renamed method, or a setting that is changed back, runs nothing again. Returns the
        folders to which runs were moved aside, even if they have been moved on from there.
        """
        placed, moved = {job.name for job in jobs if self.is_in_place(job)}, []
        for name in [
            n for n in self._outcomes if n not in placed and not n.startswith(f"{SUPERSEDED}/")
        ]:
            names = (f"{SUPERSEDED}/{name}{f'-{copy}' if copy > 1 else ''}" for copy in count(1))
            aside = next(new for new in names if not os.path.lexists(self._folder / new))
            self._move(name, aside)
            moved.append(aside)
        for job in jobs:
            spare = [
                n
                for n in self._names.get(job_key(job.overrides), ())
                if n.startswith(f"{SUPERSEDED}/")
            ]
            if job.name not in placed and spare:
                self._move(spare[-1], job.name)
        return moved

    def _move(self, old: str, new: str) -> None:
        source, target = self._folder / old, self._folder / new
        if os.path.lexists(target):
            raise foreign_file(target)
        with naming_failure(source, "moved"):
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)
        with suppress(OSError):
            for parent in Path(old).parents[:-1]:
                (self._folder / parent).rmdir()
        self._outcomes[new] = outcome = self._outcomes.pop(old)
        names = self._names.get(job_key(outcome.overrides), [])
        names[:] = [new if name == old else name for name in names]
