"""Starts a run in a folder that Hydra has made, or goes on with one."""

import json
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from shapewright.checker import Verdict
from shapewright.checker.counts import UNUSED
from shapewright.config import Config, Loader
from shapewright.config.launch import Assignment, Launch
from shapewright.config.merging import MISSING
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import PLAN_DIFFERS
from shapewright.plan import Plan
from shapewright.runs.archive import Keeper
from shapewright.runs.compatibility import refuse_differences
from shapewright.runs.distributed.startup import as_one_run, folder_before_restart, note_folder
from shapewright.runs.folder import Outcome, RunFolder
from shapewright.runs.job import Callback, Job
from shapewright.runs.locking import claim, locked
from shapewright.runs.planning import check_for_run
from shapewright.runs.provenance import refuse_other_variables
from shapewright.runs.result import Result
from shapewright.tracking import Sink
from shapewright.tracking.jsonl import METRICS

_CAPACITY = "buffer.capacity"


def start_run(
    loader: Loader,
    overrides: Sequence[str],
    warn: Warn,
    sinks: Sequence[Sink] = (),
    callback: Callback | None = None,
) -> Result:
    def lead() -> Result:
        if folder := folder_before_restart():
            return _resume(RunFolder(folder), (), warn, sinks, callback)
        return _start(loader, overrides, warn, sinks, callback)

    return as_one_run(lambda: loader.compose(overrides), overrides, lead, warn)


def resume_run(
    folder: RunFolder,
    overrides: Sequence[str],
    warn: Warn,
    sinks: Sequence[Sink] = (),
    callback: Callback | None = None,
) -> Result:
    lead = partial(_resume, folder, overrides, warn, sinks, callback)
    return as_one_run(lambda: folder.config(overrides), [folder.path, *overrides], lead, warn)


def _start(
    loader: Loader,
    overrides: Sequence[str],
    warn: Warn,
    sinks: Sequence[Sink],
    callback: Callback | None,
) -> Result:
    def job(assignment: Assignment) -> Result:
        # Only now can `${hydra:...}` be resolved.
        config = loader.compose([*assignment.hydras, *assignment.overrides])
        verdict, folder = check_for_run(config), RunFolder(assignment.folder)
        assert verdict.plan is not None
        with locked(folder.path):
            outcome = Outcome(overrides=tuple(assignment.overrides))
            Keeper(folder, config, is_new=True).begin(
                verdict.plan, outcome, cwd, loader.file, overrides
            )
            note_folder(folder.path)
            return Job(folder, warn, sinks, callback).train(config, verdict)

    for diagnostic in check_for_run(loader.compose(overrides)).diagnostics:
        warn(diagnostic)
    launch, cwd = Launch(loader, overrides), str(Path.cwd())  # Hydra may change it
    sys.path += [] if cwd in sys.path else [cwd]
    claim(launch.folder)
    return launch.run(job)


def _resume(
    folder: RunFolder,
    overrides: Sequence[str],
    warn: Warn,
    sinks: Sequence[Sink],
    callback: Callback | None,
) -> Result:
    folder.outcome()
    with locked(folder.path):
        if result := finished_result(folder, overrides):
            if overrides:
                fix = "only a larger `collector.total_frames` goes on; `shapewright eval` scores it"
                warn(UNUSED("the run has finished, so nothing is done", help=fix))
            return result
        config, verdict = recheck(folder, overrides, folder.plan())
        if (kept := config.value(_CAPACITY)) != folder.config(overrides).value(_CAPACITY):
            message = f"the buffer keeps its {kept:,} frames, where a new run would have more"
            warn(PLAN_DIFFERS(message).as_warning())
        refuse_other_variables(config, folder.provenance(), warn)
        folder.warn_of_edits(config, warn)
        command = ["shapewright", "resume", str(folder.path), *overrides]
        return Job(folder, warn, sinks, callback, command).train(config, verdict)


def finished_result(folder: RunFolder, overrides: Sequence[str]) -> Result | None:
    """The run's result, if there is nothing left to do."""
    earlier = folder.plan()
    if earlier is None or folder.outcome().status != "finished":
        return None
    if overrides:
        _, verdict = recheck(folder, overrides, earlier)
        if verdict.plan and verdict.plan.iterations != earlier.iterations:
            return None
    try:
        lines = (folder.path / METRICS).read_text(encoding="utf-8").splitlines()
        metrics = tuple(map(json.loads, lines))
    except (OSError, ValueError):
        return None  # the checkpoint has them too
    return Result(folder.path, earlier, metrics, None) if len(lines) == earlier.iterations else None


def recheck(
    folder: RunFolder, overrides: Sequence[str], earlier: Plan | None
) -> tuple[Config, Verdict]:
    """The saved config under further overrides, or a Fault if that is another experiment."""
    config = folder.config(overrides)
    verdict = check_for_run(config, earlier.dataset.steps if earlier and earlier.dataset else None)
    assert verdict.plan is not None
    if earlier is None:
        return config, verdict
    old, new = (
        plan.buffers[0].recipe["capacity"] if plan.buffers else 0
        for plan in (earlier, verdict.plan)
    )
    is_derived = config.value(_CAPACITY) in (MISSING, None) and not earlier.dataset
    if old < new and is_derived and verdict.plan.iterations > earlier.iterations:
        # The default follows the length of the run, but the saved buffer keeps its size.
        return recheck(folder, [*overrides, f"{_CAPACITY}={old}"], earlier)
    refuse_differences(earlier, verdict.plan)
    return config, verdict
