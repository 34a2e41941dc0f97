"""Runs a study on one of Hydra's launchers. Running it again does only what is missing."""

import os
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from shapewright import machine
from shapewright.config import Loader
from shapewright.config.launch import MULTIRUN, Launch, with_job_folder
from shapewright.config.study_entries import BAD_STUDY
from shapewright.config.sweeps import JOBLIB, job_overrides, sweep_settings
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn, has_errors
from shapewright.diagnostics.run_codes import NOT_FINITE
from shapewright.outputs import naming_failure, write_text
from shapewright.preflight.checking import (
    CheckTarget,
    check_all,
    compose_and_check,
    on_jobs_machine,
)
from shapewright.preflight.study_files import StudyFile, is_whole_study
from shapewright.runs.distributed.launchers import outside_launcher_group
from shapewright.runs.folder import Outcome, RunFolder, read_record
from shapewright.runs.locking import claim, foreign_file, locked
from shapewright.runs.planning import with_memory_errors
from shapewright.runs.trust import is_trusting
from shapewright.studies.folders import Job, StudyRuns
from shapewright.studies.identity import Identities
from shapewright.studies.pairs import PairProgress
from shapewright.sweeps.command import Command
from shapewright.sweeps.job_group import JobGroup
from shapewright.sweeps.status import write_job_list
from shapewright.sweeps.task import DIGEST, Finish, Task, cores_per_job
from shapewright.tracking.run_files import STUDY, runs_under
from shapewright.tracking.study_record import StudyRecord

_BYTES_PER_JOB = 2**30
"""The memory that a run needs besides its buffer."""
_JOBS_ON_A_GPU, _MOST_LAUNCHES = 4, 2


class Study(JobGroup):
    """A checked study and its folder, which is `studies/NAME_OF_THE_FILE` by default."""

    def __init__(
        self, loader: Loader, overrides: Sequence[str], folder: Path | None, warn: Warn
    ) -> None:
        if not (loader.file and is_whole_study(loader, overrides)):
            fix = "name a file with the section `study`, and pass no `study.task` or `study.method`"
            raise Fault(BAD_STUDY("there is no study to run", help=fix))
        super().__init__(folder or Path("studies", loader.file.stem))
        diagnostics = with_memory_errors(check_all([CheckTarget(loader, overrides)]).diagnostics)
        if has_errors(diagnostics):
            raise Fault(*diagnostics)
        for diagnostic in diagnostics:
            warn(diagnostic)
        self._file, self._identities = StudyFile(loader, overrides), Identities()
        self._settings = sweep_settings(loader, self._file.overrides)
        with on_jobs_machine(self._settings):
            self.pairs = [
                PairProgress(self._file, pair, self._identities) for pair in self._file.pairs
            ]
        self._moved_aside: set[str] = set()
        self._launches = Counter[tuple[str, ...]]()
        self._failed_trials: set[str] = set()
        """The digests of the failed trials that an earlier launch's search has gone past."""
        if os.path.lexists(self.folder / STUDY):
            for pair in read_record(self.folder / STUDY, StudyRecord).pairs:
                if pair.chosen:
                    self._failed_trials |= {
                        DIGEST + t.digest for t in pair.trials if t.score is None
                    }
        else:
            claim(self.folder)
            if os.path.lexists(self.folder / MULTIRUN):
                raise foreign_file(self.folder / MULTIRUN)
        with naming_failure(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)

    @property
    def superseded(self) -> list[str]:
        """The folders of the outdated runs that this launch has moved aside."""
        return [name for name in self._moved_aside if (self.folder / name).exists()]

    def run(self, finish: Finish) -> None:
        """Launches the runs in rounds, since a trial's settings depend on earlier scores."""
        settings = self._settings
        with outside_launcher_group(), locked(self.folder), self.launching(settings):
            launch = Launch(
                self._file.loader, [*self._parallelism(), *self._file.overrides], multirun=True
            )
            while not self.stopped_by:
                self.wait_for(runs_under(self.folder, everything=True))  # of a killed launch
                if self.stopped_by or not (jobs := self._next_jobs()):
                    break
                cores = cores_per_job(launch, settings.launcher, len(jobs))
                loader, code = self._file.loader, self._identities.code
                task = Task(
                    self.folder,
                    self._command(),
                    loader,
                    finish,
                    settings,
                    cores,
                    is_trusting(),
                    code,
                )
                launch.sweep(task, self.folder, [self._point(n, job) for n, job in enumerate(jobs)])
                self._launches.update(job.identity for job in jobs)

    def _next_jobs(self) -> list[Job]:
        """Takes in the results so far, tidies the folder, and returns the runs to launch next."""
        runs = StudyRuns(self.folder, self._identities)

        def settled(job: Job) -> Outcome | None:
            outcome = runs.outcome(job)
            return outcome if outcome and self._is_settled(job, outcome) else None

        with on_jobs_machine(self._settings):
            for pair in self.pairs:
                pair.advance(settled)
        jobs = [job for pair in self.pairs for job in pair.jobs()]
        self._write_record()
        self._moved_aside.update(runs.arrange(jobs))
        pending = [job for job in jobs if not (runs.is_in_place(job) and settled(job))]
        return [job for job in pending if self._launches[job.identity] < _MOST_LAUNCHES]

    def _is_settled(self, job: Job, outcome: Outcome) -> bool:
        """Returns whether a run has a result, which may be that it has failed.

        A run that has diverged is not tried again, since only its lucky retries would be kept. Nor
        is a trial that a search has gone past, since all later trials would change. Another failure
        is tried again by each launch. A process that was killed gets a second attempt at once.
        """
        if outcome.status != "failed":
            return outcome.status == "finished"
        error = outcome.error or ""
        if error.startswith(NOT_FINITE.id) or not self._failed_trials.isdisjoint(job.overrides):
            return True
        was_killed = error.startswith(ChildProcessError.__name__)
        return self._launches[job.identity] >= (_MOST_LAUNCHES if was_killed else 1)

    def _write_record(self) -> None:
        design = self._file.design
        record = StudyRecord(
            file=os.path.relpath(str(self._file.loader.file), self.folder),
            seeds=design.seeds,
            ranges={task: bounds for task, bounds in design.tasks.items() if bounds},
            pairs=tuple(pair.record() for pair in self.pairs),
        )
        write_text(self.folder / STUDY, record.model_dump_json(indent=1))
        named = {
            name: (p.pair.task, p.pair.method) for p in self.pairs for name in p.expected_names()
        }
        write_job_list(self.folder, len(named), named=named)

    def _point(self, number: int, job: Job) -> list[str]:
        has_begun = RunFolder(self.folder / job.name).has_begun
        return with_job_folder(job_overrides(job.overrides), number, job.name, has_begun=has_begun)

    def _command(self) -> Command:
        loader, overrides = self._file.loader, tuple(self._file.overrides)
        return Command(
            file=str(loader.file),
            config_dir=None,
            config_name=loader.config_name,
            overrides=overrides,
            cwd=str(Path.cwd()),
        )

    def _parallelism(self) -> list[str]:
        """Returns an override that runs one job on each core, or as many as fit into memory."""
        file = self._file
        if (
            self._settings.launcher != JOBLIB
            or Launch(file.loader, file.overrides).setting("launcher.n_jobs") != -1
        ):
            return []
        plans = [
            compose_and_check(file.loader, next(file.points(pair))).plan for pair in file.pairs
        ]
        largest = _BYTES_PER_JOB + max(plan.buffer_bytes if plan else 0 for plan in plans)
        fitting = (machine.memory() or 2**60) // largest
        if shutil.which("nvidia-smi") and any(plan and plan.device != "cpu" for plan in plans):
            fitting = min(fitting, _JOBS_ON_A_GPU)
        return [f"hydra.launcher.n_jobs={max(1, min(machine.cores(), fitting))}"]
