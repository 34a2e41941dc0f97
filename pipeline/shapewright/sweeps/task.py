"""The function that a Hydra launcher calls for each job of a sweep."""

import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shapewright import machine
from shapewright.config import Config
from shapewright.config.launch import Assignment, Launch
from shapewright.config.sweeps import JOBLIB, SUBMITIT_LOCAL
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import ignore
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.outputs import write_text
from shapewright.runs.archive import RunArchive
from shapewright.runs.child_processes import STOP_SIGNALS, tethered
from shapewright.runs.distributed.startup import as_one_run
from shapewright.runs.folder import Outcome, RunFolder
from shapewright.runs.launch import finished_result
from shapewright.runs.locking import is_locked, locked
from shapewright.runs.planning import check_for_run
from shapewright.runs.reopening import load_config
from shapewright.runs.result import Result
from shapewright.runs.signals import STOP_FILE, Stopped
from shapewright.runs.trust import is_trusting, trusting
from shapewright.sweeps.command import Command
from shapewright.usercode.discovery import Module

LOG, STOP = "output.log", ".stop"
Finish = Callable[[RunFolder, Sequence[str]], Result]
"""A picklable function that takes a job's prepared folder and extra overrides, and trains it."""


@dataclass(frozen=True)
class Task:
    """Runs one job and returns its score. It never raises, since that would end the other jobs."""

    sweep: Path
    command: Command
    finish: Finish
    launcher: str
    cores: int | None
    trust: bool
    code: Mapping[str, Module]
    """The user's modules as they were at the launch, so that edits do not affect queued jobs."""

    def __call__(self, assignment: Assignment) -> float | None:
        folder = RunFolder(assignment.folder)
        variables = {STOP_FILE: str(self.sweep / STOP)}
        if self.cores:
            variables[machine.CORES] = str(self.cores)
        try:
            with trusting(self.trust), machine.environment(**variables):
                config = partial(self._config, assignment)
                if folder.has_begun:  # followers must plan from the config that the leader resumes
                    config = partial(load_config, folder, self.command.later)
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
        finish = _finish_in_subprocess if self.launcher == JOBLIB else self.finish
        return finished_result(folder, self.command.later) or finish(folder, self.command.later)

    def _config(self, assignment: Assignment) -> Config:
        overrides = [*assignment.hydra_overrides, *assignment.overrides, *self.command.later]
        return self.command.loader().compose(overrides)

    def _begin(self, folder: RunFolder, assignment: Assignment) -> None:
        """Checks a new job's config, and writes it and the user's code to the job's folder."""
        outcome = Outcome(overrides=tuple(assignment.overrides), sweep=str(self.sweep))
        with locked(folder.path):
            if folder.has_begun:
                if (stored := folder.outcome()).overrides != outcome.overrides:
                    fix = "give each job its own `hydra.sweep.subdir`"
                    raise Fault(FOLDER_UNUSABLE("this is another job's folder", help=fix))
                if stored.sweep != outcome.sweep:
                    folder.write_outcome(stored, sweep=outcome.sweep)
                return
            try:
                config, plan, _ = check_for_run(self._config(assignment))
            except Fault as fault:
                folder.write_failure(outcome, fault)
                raise
            file = Path(self.command.file) if self.command.file else None
            archive = RunArchive(folder, config, is_new=True)
            archive.begin(plan, outcome, self.command.cwd, file, assignment.overrides, self.code)


def cores_per_job(launch: Launch, launcher: str, jobs: int) -> int | None:
    """Returns each parallel job's share of the cores, or None for serial or remote launchers."""
    cores = machine.cores()
    if launcher == JOBLIB:
        n_jobs = launch.setting("launcher.n_jobs") or 1
        return max(1, cores // min(jobs, n_jobs if n_jobs > 0 else max(1, cores + 1 + n_jobs)))
    return max(1, cores // jobs) if launcher == SUBMITIT_LOCAL else None


def _finish_in_subprocess(folder: RunFolder, overrides: Sequence[str]) -> None:
    """Trains a job in a new process, because joblib kills all jobs when one worker dies."""
    trust = ["--trust"] if is_trusting() else []
    command = tethered("shapewright", "resume", str(folder.path), *overrides, *trust)
    with (folder.path / LOG).open("a") as log:
        env = machine.child_environment()
        status = subprocess.call(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    printed = (folder.path / LOG).read_text(encoding="utf-8", errors="backslashreplace")
    write_text(folder.path / LOG, folder.redacted(printed))
    outcome = folder.outcome()
    if outcome.status == "running" and not is_locked(folder.path):
        was_stopped = -status in STOP_SIGNALS or status == 128 + signal.SIGINT
        crash = f"its process was ended {machine.describe_exit(status)}; see `{LOG}`"
        error = KeyboardInterrupt() if was_stopped else ChildProcessError(crash)
        folder.write_failure(outcome, error)
