"""Launches a sweep on any Hydra launcher. Launching it again runs only the unfinished jobs."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, chdir, suppress
from pathlib import Path

from shapewright.config import Loader
from shapewright.config.launch import MULTIRUN, Assignment, Launch, with_job_folder
from shapewright.config.overrides import parse
from shapewright.config.sweeps import SweepSettings, job_overrides, sweep_settings
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.record import Warn, has_errors
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.preflight import checking
from shapewright.preflight.direction import search_overrides
from shapewright.preflight.study_files import is_whole_study
from shapewright.runs.distributed.launchers import outside_launcher_group
from shapewright.runs.folder import SWEEP, RunFolder
from shapewright.runs.launch import check_for_resume, finished_result
from shapewright.runs.locking import claim, foreign_file, locked
from shapewright.runs.planning import check_for_run, with_memory_errors
from shapewright.runs.reopening import is_code_current
from shapewright.runs.trust import distrust_reason, is_trusting
from shapewright.sweeps.command import Command
from shapewright.sweeps.grid import in_free_folders, match_jobs
from shapewright.sweeps.job_group import JobGroup
from shapewright.sweeps.status import write_job_list
from shapewright.sweeps.task import LOG, STOP, Finish, Task, cores_per_job
from shapewright.tracking.run_files import OUTCOME, files_under
from shapewright.usercode.copies import read_copy
from shapewright.usercode.discovery import Module, find_sources, imported_by

BEST_TRIAL = "optimization_results.yaml"


class Sweep(JobGroup):
    """A sweep's folder and the command that started it."""

    def __init__(self, folder: Path, command: Command) -> None:
        super().__init__(folder)
        self.command = command.at(self.folder)
        self.count: int | None = None
        """The number of jobs, if it is known in advance."""
        self.dropped: set[RunFolder] = set()
        """Earlier jobs whose overrides a resumed sweep no longer has. Their folders are kept."""

    @classmethod
    def new(cls, command: Command, warn: Warn) -> "Sweep":
        """Checks every job's config, creates the sweep's folder, and returns it ready to `run`."""
        loader, overrides = command.loader(), list(command.overrides)
        if is_whole_study(loader, overrides):
            check_for_run(loader.compose([]))  # raises, and says how to run a study
        launch = Launch(loader, overrides, multirun=True)
        settings = sweep_settings(loader, overrides)
        with checking.on_jobs_machine(settings):
            if settings.is_search:
                diagnostics = _errors_of_every_trial(loader, settings)
            else:
                report = checking.check_all([checking.CheckTarget(loader, overrides)])
                diagnostics = with_memory_errors(report.diagnostics)
        if has_errors(diagnostics):
            raise Fault(*diagnostics)
        for diagnostic in diagnostics:
            warn(diagnostic)
        search_overrides(loader, settings)
        if (folder := launch.folder) is None:
            raise Fault(FOLDER_UNUSABLE("`hydra.sweep.dir` must not depend on a job"))
        claim(folder)
        _refuse_foreign_files(folder, launch, settings, settings.points(loader))
        folder.mkdir(parents=True, exist_ok=True)
        return cls(folder, command)

    @classmethod
    def earlier(cls, folder: Path, overrides: Sequence[str]) -> "Sweep":
        old = Command.read(folder)
        hydra_overrides = [text for text in overrides if parse(text).is_hydra_override()]
        later = (*old.later, *(text for text in overrides if text not in hydra_overrides))
        changes = {"overrides": (*old.overrides, *hydra_overrides), "later": later}
        sweep = cls(folder, old.model_copy(update=changes))
        if overrides:  # check them now, so that a bad override is not stored
            with sweep._in_cwd():
                settings = sweep_settings(sweep.command.loader(), sweep.command.overrides)
                with checking.on_jobs_machine(settings):
                    for job in sweep.jobs():
                        if job.has_begun:
                            check_for_resume(job, later)
        return sweep

    def jobs(self) -> list[RunFolder]:
        """Returns the folders of the sweep's jobs, leaving out the jobs of nested sweeps."""
        others = {path.parent for path in files_under(self.folder, SWEEP)} - {self.folder}
        outcomes = files_under(self.folder, OUTCOME)
        folders = [path.parent for path in outcomes if others.isdisjoint(path.parents)]
        return [RunFolder(path) for path in sorted(folders, key=lambda p: (len(str(p)), p))]

    def run(self, finish: Finish) -> None:
        command, is_new = self.command, not (self.folder / SWEEP).exists()
        with outside_launcher_group(), locked(self.folder), self._in_cwd():
            loader, overrides = command.loader(), list(command.overrides)
            settings = sweep_settings(loader, overrides)
            direction = search_overrides(loader, settings) if is_new else []
            launch = Launch(loader, [*overrides, *direction], multirun=True)
            pending = None
            if not settings.is_search:
                grid = list(map(job_overrides, settings.points(loader)))
                self.count = len(grid)
                with checking.on_jobs_machine(settings):
                    pending = grid if is_new else self._unfinished(launch, grid)
            command.write(self.folder)
            trials = launch.setting("sweeper.n_trials") if is_new else 0
            dropped = [job.path.relative_to(self.folder).as_posix() for job in self.dropped]
            write_job_list(self.folder, self.count or trials or 0, dropped=dropped)
            parallel_jobs = len(pending or ()) or launch.setting("sweeper.n_jobs") or 1
            code = self._modules_for_new_jobs(loader, settings) if pending or is_new else {}
            cores = cores_per_job(launch, settings.launcher, parallel_jobs)
            task = Task(self.folder, command, loader, finish, settings, cores, is_trusting(), code)
            with self.launching(settings):
                if pending:
                    launch.sweep(task, self.folder, pending)
                elif settings.is_search and is_new:
                    launch.search(task, self.folder)
                elif settings.is_search:  # an adaptive sweeper would choose other points
                    for job in self.jobs():
                        if job.has_begun:
                            task(Assignment(job.path, list(job.outcome().overrides), []))

    def _unfinished(self, launch: Launch, grid: Sequence[list[str]]) -> list[list[str]]:
        """Returns overrides for each unfinished job of `grid`, with those that set its folder."""
        jobs = match_jobs(grid, existing := self.jobs())
        self.dropped = set(existing).difference(jobs)
        pending, missing = [], {}
        for position, job in enumerate(jobs):
            if job is None:
                missing[position] = grid[position]
            elif not self._is_finished(job):
                name, point = str(job.path.relative_to(self.folder)), job.outcome().overrides
                number = int(name) if name.isdecimal() else position
                pending.append(with_job_folder(point, number, name, has_begun=job.has_begun))
        return [*pending, *in_free_folders(launch, self.folder, missing)]

    def _modules_for_new_jobs(self, loader: Loader, settings: SweepSettings) -> dict[str, Module]:
        """Returns the user's code to copy into new jobs: earlier jobs' copies, or else today's."""
        copied: dict[str, Module] = {}
        if not any(map(is_code_current, self.command.later)):
            for job in self.jobs():
                with suppress(Fault):  # a job reports its own errors
                    if job.outcome().has_copy and (is_trusting() or not distrust_reason(job)):
                        copied = read_copy(job.code) | copied
        targets = set()
        for point in settings.points(loader):
            with suppress(Fault):
                targets.update(imported_by(loader.compose(point).resolved.values))
        with suppress(Fault):
            return find_sources(targets, loader.folders, known=copied) | copied
        return copied

    def _is_finished(self, job: RunFolder) -> bool:
        with suppress(Fault):  # the job reports the error when it is launched
            return finished_result(job, self.command.later) is not None
        return False

    def _in_cwd(self) -> AbstractContextManager[None]:
        return chdir(self.command.cwd if Path(self.command.cwd).is_dir() else Path.cwd())


def _refuse_foreign_files(
    folder: Path, launch: Launch, settings: SweepSettings, points: Sequence[list[str]]
) -> None:
    """Raises a Fault if a new sweep or one of its jobs would replace or remove an existing file."""
    paths = [folder / name for name in (SWEEP, MULTIRUN, STOP)]
    if settings.is_search:
        paths.append(folder / BEST_TRIAL)
    if any(path.is_dir() for path in folder.glob("*")):
        trials = range(launch.setting("sweeper.n_trials") or 1)
        for position, point in enumerate(points):
            subdir = launch.job_subdir(job_overrides(point))
            for number in trials if settings.is_search else [position]:
                claim(job := folder / subdir(number))
                paths.append(job / LOG)
    if existing := next(filter(os.path.lexists, paths), None):
        raise foreign_file(existing)


def _errors_of_every_trial(loader: Loader, settings: SweepSettings) -> list[Diagnostic]:
    """Returns the config errors that every sampled trial of a hyperparameter search has."""
    points = settings.points(loader)
    first, *others = [checking.compose_and_check(loader, point).diagnostics for point in points]
    messages = [{d.message for d in diagnostics} for diagnostics in others]
    errors = [d for d in with_memory_errors(first) if d.severity == "error"]
    return [error for error in errors if all(error.message in trial for trial in messages)]
