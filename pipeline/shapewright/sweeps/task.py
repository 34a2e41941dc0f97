"""The function that a Hydra launcher calls for each job of a sweep."""

import re
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shapewright import machine
from shapewright.config import Config, Loader
from shapewright.config.launch import Assignment, Launch
from shapewright.config.merging import MISSING, leaves
from shapewright.config.overrides import as_literal
from shapewright.config.sweeps import JOBLIB, SUBMITIT_LOCAL, SweepSettings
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
DIGEST = "study.digest="
"""Begins the override that identifies the settings and the code of a study's run."""
_OF_THE_MACHINE = re.compile(
    r"(device|compile|distributed|logger|checkpoint|collector\.(workers|timeout))\b"
)
Finish = Callable[[RunFolder, Sequence[str], bool], Result]
"""A picklable function that trains a job's prepared folder. It also gets extra overrides, and
whether the job shares the sweep's terminal, where it should print only its warnings."""


@dataclass(frozen=True)
class Task:
    """Runs one job and returns its score. It never raises, since that would end the other jobs."""

    sweep: Path
    command: Command
    loader: Loader
    """The loader that has checked the jobs, so that edits to files do not affect queued jobs."""
    finish: Finish
    settings: SweepSettings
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
                    config = partial(load_config, folder, self._later(folder, assignment))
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
        later = self._later(folder, assignment)
        if result := finished_result(folder, later):
            return result
        if self.settings.launcher == JOBLIB:
            return _finish_in_subprocess(folder, later)
        return self.finish(folder, later, self.settings.is_serial)

    def _later(self, folder: RunFolder, assignment: Assignment) -> Sequence[str]:
        """Returns the overrides to resume with. A study's run gets today's `device` and so on."""
        if not any(text.startswith(DIGEST) for text in assignment.overrides):
            return self.command.later
        old, new = (
            {key: value for key, value in leaves(config.written.tree) if _OF_THE_MACHINE.match(key)}
            for config in (load_config(folder), self._config(assignment))
        )
        changed = [
            f"{key}={as_literal(new[key])}" for key in new if old.get(key, MISSING) != new[key]
        ]
        return [*(f"~{key}" for key in old if key not in new), *changed]

    def _config(self, assignment: Assignment) -> Config:
        overrides = [*assignment.hydra_overrides, *assignment.overrides, *self.command.later]
        return self.loader.compose(overrides)

    def _begin(self, folder: RunFolder, assignment: Assignment) -> None:
        """Checks a new job's config, and writes it and the user's code to the job's folder."""
        outcome = Outcome(overrides=tuple(assignment.overrides), sweep=str(self.sweep))
        with locked(folder.path):
            if folder.has_begun:
                if job_key((stored := folder.outcome()).overrides) != job_key(outcome.overrides):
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


def job_key(overrides: Sequence[str]) -> tuple[str, ...]:
    """Returns what identifies a job: its digest and seed in a study, or else all its overrides."""
    if any(text.startswith(DIGEST) for text in overrides):
        return tuple(text for text in overrides if text.startswith((DIGEST, "seed=")))
    return tuple(overrides)


def cores_per_job(launch: Launch, launcher: str, jobs: int) -> int | None:
    """Returns each parallel job's share of the cores, or None for serial or remote launchers."""
    cores = machine.cores()
    if launcher == JOBLIB:
        n_jobs = launch.setting("launcher.n_jobs") or 1
        return max(1, cores // min(jobs, n_jobs if n_jobs > 0 else max(1, cores + 1 + n_jobs)))
    return max(1, cores // jobs) if launcher == SUBMITIT_LOCAL else None


def _finish_in_subprocess(folder: RunFolder, overrides: Sequence[str]) -> Result | None:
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
    return None
