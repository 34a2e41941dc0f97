"""The Python interface: `check`, `run`, `resume` and `load`."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from shapewright.config import Loader
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.jobs.checking import Argument, Report, check_all, split
from shapewright.jobs.folder import RunFolder
from shapewright.jobs.job import Result
from shapewright.jobs.running import resume_run, start_run
from shapewright.jobs.subjects import subjects
from shapewright.jobs.trained import PolicySource

if TYPE_CHECKING:
    from shapewright.runtime.rollout.external import TrainedPolicy

__all__ = ["Report", "Result", "check", "load", "resume", "run"]


def check(*arguments: Argument, config_dir: str | Path | None = None) -> Report:
    """Checks what `shapewright check` would: experiment files, folders, overrides and sweeps."""
    paths, overrides = split(arguments)
    return check_all(subjects(paths, overrides, Path(config_dir) if config_dir else None))


def run(*arguments: Argument, config_dir: str | Path | None = None) -> Result:
    """Checks and trains one config: an experiment file, overrides, or both.

    Raises a Fault for a mistake in the config or the env. Warnings go to Python's `warnings`.
    """
    paths, overrides = split(arguments)
    if len(paths) > 1:
        raise ValueError(f"a run takes one experiment file, not {len(paths)}")
    loader = Loader(paths[0] if paths else None, Path(config_dir) if config_dir else None)
    return start_run(loader, overrides, _warn)


def resume(folder: str | Path, *overrides: str) -> Result:
    """Goes on with a run from its last whole checkpoint."""
    return resume_run(RunFolder(Path(folder).absolute()), overrides, _warn)


def load(path: str | Path, *overrides: str) -> "TrainedPolicy":
    """Returns the policy of a run's folder, or of one of its checkpoints."""
    source = PolicySource.trained(Path(path), overrides, _warn)
    from shapewright.runtime.rollout.external import TrainedPolicy

    return TrainedPolicy(source.learners(1).policy)


def _warn(diagnostic: Diagnostic) -> None:
    warnings.warn(str(Fault(diagnostic)), stacklevel=3)
