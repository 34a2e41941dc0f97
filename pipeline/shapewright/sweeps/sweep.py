"""A sweep, on any of Hydra's launchers. Launching it again finishes what is unfinished."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shapewright import machine
from shapewright.config import Config, Loader
from shapewright.config.launch import MULTIRUN, Assignment, Launch, placed
from shapewright.config.overrides import parse
from shapewright.config.sweeps import (
    JOBLIB,
    SUBMITIT_LOCAL,
    SweepSettings,
    job_overrides,
    sweep_settings,
)
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.record import Warn, has_errors, ignore
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.outputs import write_text
from shapewright.preflight.checking import Subject, check_all, on_jobs_machine, verdict_on
from shapewright.preflight.search_direction import search_overrides
from shapewright.runs.archive import Keeper
from shapewright.runs.child_processes import STOP_SIGNALS, run_tethered, tethered_workers
from shapewright.runs.distributed.launchers import on_its_own
from shapewright.runs.distributed.startup import as_one_run
from shapewright.runs.folder import SWEEP, Outcome, RunFolder, is_code_current
from shapewright.runs.job import note_end
from shapewright.runs.launch import finished_result, recheck
from shapewright.runs.locking import claim, foreign_file, is_locked, locked
from shapewright.runs.planning import check_for_run, for_running
from shapewright.runs.result import Result
from shapewright.runs.signals import STOP_FILE, Stopped
from shapewright.runs.trust import is_trusting, trusting
from shapewright.sweeps.command import Command
from shapewright.sweeps.grid import in_free_folders, match_jobs
from shapewright.tracking.jsonl import OUTCOME
from shapewright.usercode.copies import read_copy
from shapewright.usercode.discovery import Module, find_sources, imported_by

LOG, STOP, BEST_TRIAL = "output.log", ".stop", "optimization_results.yaml"
Finish = Callable[[RunFolder, Sequence[str]], Result]
"""Trains a folder that has begun, under further overrides. Launchers pickle it."""


class Sweep:
    """A sweep's folder, and the launching of its unfinished jobs."""

    def __init__(self, folder: Path, command: Command) -> None:
        self.folder, self.command = folder.absolute(), command.at(folder.absolute())
        self.count: int | None = None
        """How many jobs it has, if that is known in advance."""
        self.dropped: set[RunFolder] = set()
        """The jobs that match no point of the grid as it is now. They are left as they are."""
        self.stopped_by: int | None = None

    @classmethod
    def new(cls, command: Command, warn: Warn) -> "Sweep":
        """Hydra only warns of an exception before a sweep, so the gate is here."""
        loader, overrides = command.loader(), list(command.overrides)
        launch, settings = (
            Launch(loader, overrides, multirun=True),
            sweep_settings(loader, overrides),
        )
        with on_jobs_machine(settings):
            if settings.is_search:
                diagnostics = _faults_of_every_trial(loader, settings)
            else:
                diagnostics = for_running(check_all([Subject(loader, overrides)]).diagnostics)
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
        hydras = [text for text in overrides if parse(text).is_hydra_override()]
        later = (*old.later, *(text for text in overrides if text not in hydras))
        sweep = cls(
            folder, old.model_copy(update={"overrides": (*old.overrides, *hydras), "later": later})
        )
        if overrides:  # so that a refused one is not kept
            with sweep._at_home():
                settings = sweep_settings(sweep.command.loader(), sweep.command.overrides)
                with on_jobs_machine(settings):
                    for job in sweep.jobs():
                        if job.has_begun:
                            recheck(job, later, job.plan())
        return sweep

    def jobs(self) -> list[RunFolder]:
        """Returns those that have a folder, apart from the jobs of other sweeps below this one."""
        others = {path.parent for path in self.folder.rglob(SWEEP)} - {self.folder}
        found = self.folder.rglob(OUTCOME)
        folders = [path.parent for path in found if others.isdisjoint(path.parents)]
        return [RunFolder(path) for path in sorted(folders, key=lambda p: (len(str(p)), p))]

    def run(self, finish: Finish) -> None:
        command, is_new = self.command, not (self.folder / SWEEP).exists()
        with ExitStack() as cleanup:
            cleanup.enter_context(on_its_own())
            cleanup.enter_context(locked(self.folder))
            cleanup.enter_context(self._at_home())
            loader, overrides = command.loader(), list(command.overrides)
            settings = sweep_settings(loader, overrides)
            directed = search_overrides(loader, settings) if is_new else []
            launch = Launch(loader, [*overrides, *directed], multirun=True)
            due = None
            if not settings.is_search:
                grid = list(map(job_overrides, settings.points(loader)))
                self.count = len(grid)
                with on_jobs_machine(settings):
                    due = grid if is_new else self._unfinished(launch, grid)
            command.write(self.folder)
            cleanup.enter_context(self._stoppable(is_local=settings.is_local))

            kind = settings.launcher
            if kind == JOBLIB:
                cleanup.enter_context(tethered_workers())
            at_once = len(due or ()) or launch.setting("sweeper.n_jobs") or 1
            code = self._code(loader, settings) if due or is_new else {}
            cores = _share(launch, kind, at_once)
            task = _Task(self.folder, command, finish, kind, cores, is_trusting(), code)
            try:
                if due:
                    launch.sweep(task, self.folder, due)
                elif settings.is_search and is_new:
                    launch.search(task, self.folder)
                elif settings.is_search:  # an adaptive sweeper would choose other points
                    for job in self.jobs():
                        if job.has_begun:
                            task(Assignment(job.path, list(job.outcome().overrides), []))
            except Exception:
                # submitit gives up at the first job that has died, while others still run.
                while not self.stopped_by and any(is_locked(job.path) for job in self.jobs()):
                    time.sleep(1)
                raise

    def _unfinished(self, launch: Launch, grid: Sequence[list[str]]) -> list[list[str]]:
        """Returns the overrides of each job to launch, with those that place it in its folder."""
        jobs = match_jobs(grid, existing := self.jobs())
        self.dropped = set(existing).difference(jobs)
        due, missing = [], {}
        for position, job in enumerate(jobs):
            if job is None:
                missing[position] = grid[position]
            elif not self._is_finished(job):
                name, point = str(job.path.relative_to(self.folder)), job.outcome().overrides
                number = int(name) if name.isdecimal() else position
                due.append(placed(point, number, name, has_begun=job.has_begun))
        return [*due, *in_free_folders(launch, self.folder, missing)]

    def _code(self, loader: Loader, settings: SweepSettings) -> dict[str, Module]:
        """Returns the modules for new jobs: those of the jobs that have begun, and else today's."""
        kept: dict[str, Module] = {}
        is_current = any(map(is_code_current, self.command.later))
        for job in [] if is_current else self.jobs():
            with suppress(Fault):  # a job reports its own faults
                if job.outcome().has_copy and (is_trusting() or not job.distrust()):
                    kept = read_copy(job.code) | kept
        targets = set()
        for point in settings.points(loader):
            with suppress(Fault):
                targets.update(imported_by(loader.compose(point).resolved.values))
        with suppress(Fault):
            return find_sources(targets, loader.folders, known=kept) | kept
        return kept

    def _is_finished(self, job: RunFolder) -> bool:
        with suppress(Fault):  # the job reports it when it is launched
            return finished_result(job, self.command.later) is not None
        return False

    def _at_home(self) -> AbstractContextManager[None]:
        return chdir(self.command.cwd if Path(self.command.cwd).is_dir() else Path.cwd())

    @contextmanager
    def _stoppable(self, *, is_local: bool) -> Iterator[None]:
        """Jobs may be on other machines, so a file tells them to save and stop.

        Those on a cluster outlast a closed terminal.
        """

        def stop(number: int, frame: object) -> None:
            if self.stopped_by and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.stopped_by = number
            (self.folder / STOP).touch()

        if (self.folder / STOP).exists() and (self.folder / STOP).stat().st_size:  # ours is empty
            raise foreign_file(self.folder / STOP)
        (self.folder / STOP).unlink(missing_ok=True)
        with ExitStack() as cleanup:
            for number in STOP_SIGNALS if is_local else (signal.SIGINT, signal.SIGTERM):
                is_main = threading.current_thread() is threading.main_thread()
                if is_main and signal.getsignal(number) != signal.SIG_IGN:
                    cleanup.callback(signal.signal, number, signal.signal(number, stop))
            yield
        (self.folder / STOP).unlink(missing_ok=True)


@dataclass(frozen=True)
class _Task:
    """One job. It raises nothing, since that would end the others, and returns its score."""

    sweep: Path
    command: Command
    finish: Finish
    launcher: str
    cores: int | None
    trust: bool
    code: Mapping[str, Module]
    """The user's modules as they were at the launch, so that an edit reaches no queued job."""

    def __call__(self, assignment: Assignment) -> float | None:
        folder = RunFolder(assignment.folder)
        share = {machine.CORES: str(self.cores)} if self.cores else {}
        try:
            with (
                trusting(self.trust),
                machine.environment(**share, **{STOP_FILE: str(self.sweep / STOP)}),
            ):
                config = partial(self._config, assignment)
                if folder.has_begun:  # followers must plan from what the leader will resume
                    config = partial(folder.config, self.command.later)
                as_one_run(config, [folder.path], partial(self._run, folder, assignment), ignore)
        except Stopped:
            return None
        except Exception as error:
            text = f"{error}\n" if isinstance(error, Fault) else traceback.format_exc()
            print(f"{folder.path}:\n{folder.redacted(text)}", file=sys.stderr)
            return None
        return folder.outcome().score

    def _run(self, folder: RunFolder, assignment: Assignment) -> Result | None:
        if (self.sweep / STOP).exists():
            raise Stopped(signal.SIGTERM)
        self._begin(folder, assignment)
        finish = _finish_apart if self.launcher == JOBLIB else self.finish
        return finished_result(folder, self.command.later) or finish(folder, self.command.later)

    def _config(self, assignment: Assignment) -> Config:
        overrides = [*assignment.hydras, *assignment.overrides, *self.command.later]
        return self.command.loader().compose(overrides)

    def _begin(self, folder: RunFolder, assignment: Assignment) -> None:
        """Checks again, since an adaptive sweeper's point has not been seen before."""
        outcome = Outcome(overrides=tuple(assignment.overrides), sweep=str(self.sweep))
        with locked(folder.path):
            if folder.has_begun:
                if (earlier := folder.outcome()).overrides != outcome.overrides:
                    fix = "give each job its own `hydra.sweep.subdir`"
                    raise Fault(FOLDER_UNUSABLE("this is another job's folder", help=fix))
                if earlier.sweep != outcome.sweep:
                    folder.note(earlier, sweep=outcome.sweep)
                return
            try:
                plan = check_for_run(config := self._config(assignment)).plan
            except Fault as fault:
                note_end(folder, outcome, fault)
                raise
            assert plan is not None
            file = Path(self.command.file) if self.command.file else None
            keeper = Keeper(folder, config, is_new=True)
            keeper.begin(plan, outcome, self.command.cwd, file, assignment.overrides, self.code)


def _finish_apart(folder: RunFolder, overrides: Sequence[str]) -> None:
    """joblib kills all its jobs when the process of one dies, so each gets a process of its own."""
    with (folder.path / LOG).open("a") as log:
        trust = ["--trust"] if is_trusting() else []
        status = run_tethered(["resume", str(folder.path), *overrides, *trust], log)
    printed = (folder.path / LOG).read_text(encoding="utf-8", errors="backslashreplace")
    write_text(folder.path / LOG, folder.redacted(printed))
    outcome = folder.outcome()
    if outcome.status == "running" and not is_locked(folder.path):
        is_asked = -status in STOP_SIGNALS or status == 128 + signal.SIGINT
        death = ChildProcessError(f"its process was ended {machine.ending(status)}; see `{LOG}`")
        note_end(folder, outcome, KeyboardInterrupt() if is_asked else death)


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


def _faults_of_every_trial(loader: Loader, settings: SweepSettings) -> list[Diagnostic]:
    """Returns the errors that a search's samples share, word for word. Others cost one trial."""
    first, *others = (
        for_running(verdict_on(loader, point).diagnostics) for point in settings.points(loader)
    )
    messages = [{each.message for each in found} for found in others]
    errors = [each for each in first if each.severity == "error"]
    return [each for each in errors if all(each.message in said for said in messages)]


def _share(launch: Launch, kind: str, jobs: int) -> int | None:
    """The cores of each job, where several run on this machine at once."""
    cores = machine.cores()
    if kind == JOBLIB:
        wanted = launch.setting("launcher.n_jobs") or 1
        return max(1, cores // min(jobs, wanted if wanted > 0 else max(1, cores + 1 + wanted)))
    return max(1, cores // jobs) if kind == SUBMITIT_LOCAL else None
