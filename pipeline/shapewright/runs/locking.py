"""Locks a run's folder, and refuses a folder whose files a new run would overwrite."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import FOLDER_UNUSABLE
from shapewright.outputs import naming_failure
from shapewright.runs.folder import CODE, CONFIG, PROVENANCE, SWEEP, RunFolder
from shapewright.tracking.run_files import CHECKPOINT_NAMES, METRICS, OUTCOME, PLAN, STUDY, TRACE

_LOCK = ".lock"
_RUN_FILES = (OUTCOME, CONFIG, PLAN, METRICS, TRACE)
_HYDRA_FILES = (".hydra/config.yaml", ".hydra/hydra.yaml", ".hydra/overrides.yaml")
_CHECKPOINTS = f"checkpoints/{CHECKPOINT_NAMES}"
BORROWED_FILES = f"borrowed/*-{'[0-9a-f]' * 12}*"


@contextmanager
def locked(folder: Path, patience: float = 2) -> Iterator[None]:
    """Holds the folder's lock. The system releases it when the process ends, even in a crash.

    It waits for `patience` seconds, because `is_locked` in another process holds the lock briefly.
    """
    from filelock import FileLock, Timeout

    with naming_failure(folder, "used"):
        refuse_nonempty(folder / _LOCK)  # locking would empty it
        try:
            lock = FileLock(folder / _LOCK, timeout=patience).acquire()
        except Timeout:
            raise Fault(FOLDER_UNUSABLE(f"another process is writing `{folder}`")) from None
    with lock:
        yield


def is_locked(folder: Path) -> bool:
    try:
        if os.path.lexists(folder / _LOCK) and not (folder / _LOCK).stat().st_size:
            with locked(folder, patience=0):
                pass
    except Fault:
        return True
    return False


def claim(folder: Path | None) -> None:
    """Raises a Fault unless a new run can use the folder. Call it before Hydra writes there."""
    if folder is None:
        return
    if is_locked(folder):
        raise Fault(FOLDER_UNUSABLE(f"another process is writing `{folder}`"))
    refuse_used_folder(folder)
    with naming_failure(folder, "used"):
        if not (_is_run(folder) or (folder / _LOCK).exists()):
            _refuse_existing(folder, *_HYDRA_FILES)
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise Fault(FOLDER_UNUSABLE(f"`{nearest}` is not a folder that can be written to"))


def refuse_used_folder(folder: Path) -> None:
    """Raises a Fault if a new run would overwrite files, unless a run without results left them."""
    with naming_failure(folder, "used"):
        has_failed_run = _is_run(folder)
        results = [SWEEP, STUDY, f"*/{METRICS}", f"*/{OUTCOME}"]
        paths = [path for pattern in results for path in folder.glob(pattern)]
        if has_failed_run:
            paths += folder.glob(METRICS)
            paths += (path for path in folder.glob(_CHECKPOINTS) if path.stem.strip("0"))
        if any(path.stat().st_size for path in paths):
            message = f"`{folder}` holds the results of another run"
            fix = "name a new folder, remove this one, or go on with `shapewright resume`"
            raise Fault(FOLDER_UNUSABLE(message, help=fix))
        if not has_failed_run:
            _refuse_existing(folder, *_RUN_FILES, _CHECKPOINTS, BORROWED_FILES)
        if not (has_failed_run and RunFolder(folder).outcome().has_provenance):
            _refuse_existing(folder, PROVENANCE, CODE)


def _is_run(folder: Path) -> bool:
    with suppress(Fault):
        return "status" in RunFolder(folder).outcome().model_fields_set
    return False


def foreign_file(path: Path) -> Fault:
    message = f"`{path}` already exists, and would be replaced or removed"
    return Fault(FOLDER_UNUSABLE(message, help="move it away, or name a new folder"))


def refuse_nonempty(marker: Path) -> None:
    """Raises a Fault if a file like `.lock` has content: ours are empty, so it is the user's."""
    if marker.exists() and marker.stat().st_size:
        raise foreign_file(marker)


def _refuse_existing(folder: Path, *patterns: str) -> None:
    for pattern in patterns:
        for path in folder.glob(pattern) if "*" in pattern else [folder / pattern]:
            if os.path.lexists(path):
                raise foreign_file(path)
