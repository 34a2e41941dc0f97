"""Starts a new run in the folder that Hydra chooses, or resumes a stored run."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from shapewright.checker.findings import UNUSED
from shapewright.config import Loader
from shapewright.config.launch import Assignment, Launch
from shapewright.config.merging import MISSING
from shapewright.diagnostics.run_codes import PLAN_DIFFERS
from shapewright.runs.archive import RunArchive
from shapewright.runs.compatibility import refuse_differences
from shapewright.runs.distributed.startup import as_one_run, folder_before_restart, remember_folder
from shapewright.runs.folder import Outcome, RunFolder
from shapewright.runs.job import Hooks, Job
from shapewright.runs.locking import claim, locked
from shapewright.runs.planning import CheckedConfig, check_for_run
from shapewright.runs.reopening import check_surroundings, load_config
from shapewright.runs.result import Result
from shapewright.tracking.run_files import METRICS

_CAPACITY = "buffer.capacity"


def start_run(loader: Loader, overrides: Sequence[str], hooks: Hooks) -> Result:
    def train(assignment: Assignment, cwd: str) -> Result:
        # `${hydra:...}` can be resolved only now that Hydra has started the job.
        config = loader.compose([*assignment.hydra_overrides, *assignment.overrides])
        checked, folder = check_for_run(config), RunFolder(assignment.folder)
        outcome = Outcome(overrides=tuple(assignment.overrides))
        with locked(folder.path):
            archive = RunArchive(folder, checked.config, is_new=True)
            archive.begin(checked.plan, outcome, cwd, loader.file, overrides)
            remember_folder(folder.path)
            return Job(folder, checked, hooks).train()

    def lead() -> Result:
        if folder := folder_before_restart():
            return resume_run(RunFolder(folder), (), hooks)
        for diagnostic in check_for_run(loader.compose(overrides)).verdict.diagnostics:
            hooks.warn(diagnostic)
        launch, cwd = Launch(loader, overrides), str(Path.cwd())  # Hydra may change directory
        if cwd not in sys.path:
            sys.path.append(cwd)
        claim(launch.folder)
        return launch.run(lambda assignment: train(assignment, cwd))

    return as_one_run(lambda: loader.compose(overrides), overrides, lead, hooks.warn)


def resume_run(folder: RunFolder, overrides: Sequence[str], hooks: Hooks) -> Result:
    warn = hooks.warn

    def lead() -> Result:
        folder.outcome()  # raises before a lock file is made in a folder that is no run's
        with locked(folder.path):
            if result := finished_result(folder, overrides):
                if overrides:
                    fix = "raise `collector.total_frames` to go on, or run `shapewright eval`"
                    warn(UNUSED("the run has finished, so nothing is done", help=fix))
                return result
            checked = check_for_resume(folder, overrides)
            capacity = checked.config.value(_CAPACITY)
            if capacity != load_config(folder, overrides).value(_CAPACITY):
                message = f"the buffer keeps its {capacity:,} frames; a new run would have more"
                warn(PLAN_DIFFERS(message).as_warning())
            check_surroundings(folder, checked.config, warn)
            command = ["shapewright", "resume", str(folder.path), *overrides]
            return Job(folder, checked, hooks, command).train()

    return as_one_run(lambda: load_config(folder, overrides), [folder.path, *overrides], lead, warn)


def finished_result(folder: RunFolder, overrides: Sequence[str]) -> Result | None:
    """Returns the run's Result if nothing is left to train, and otherwise None."""
    plan = folder.plan()
    if plan is None or folder.outcome().status != "finished":
        return None
    if overrides and check_for_resume(folder, overrides).plan.iterations != plan.iterations:
        return None
    try:
        lines = (folder.path / METRICS).read_text(encoding="utf-8").splitlines()
        metrics = tuple(map(json.loads, lines))
    except (OSError, ValueError):
        return None  # resuming restores the metrics
    result = Result(folder.path, plan, metrics, None, warnings=folder.outcome().warnings)
    return result if len(lines) == plan.iterations else None


def check_for_resume(folder: RunFolder, overrides: Sequence[str]) -> CheckedConfig:
    """Checks the stored config with the overrides. Raises a Fault if they change the experiment."""
    stored, config = folder.plan(), load_config(folder, overrides)
    checked = check_for_run(config, stored.dataset.steps if stored and stored.dataset else None)
    if stored is None:
        return checked
    plan = checked.plan
    old, new = (p.buffers[0].recipe["capacity"] if p.buffers else 0 for p in (stored, plan))
    is_default = config.value(_CAPACITY) in (MISSING, None) and not stored.dataset
    if old < new and is_default and plan.iterations > stored.iterations:
        # The default capacity grows with the length of the run, but a saved buffer keeps its size.
        return check_for_resume(folder, [*overrides, f"{_CAPACITY}={old}"])
    refuse_differences(stored, plan)
    return checked
