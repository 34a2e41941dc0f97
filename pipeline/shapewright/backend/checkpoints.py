"""A run's checkpoints: tensors and plain data, in files that are whole or not there."""

import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import CHECKPOINT_FAILED
from shapewright.outputs import Output, atomic_write, remove_drafts
from shapewright.tracking.checkpoint_files import is_checkpoint, listed

FORMAT_VERSION = 1


class _DamagedError(Fault):
    """Raised for a damaged checkpoint, in whose place an earlier one may do."""


def save(folder: Path, frames: int, state: Mapping[str, Any], keep: int) -> None:
    """Writes a checkpoint, and then removes all but the `keep` newest."""
    write(folder / f"{frames:09}.pt", state)
    with suppress(OSError):  # an old one that stays does no harm
        for old in [*filter(is_checkpoint, listed(folder))][:-keep]:
            old.unlink()


def write(path: Path, state: Mapping[str, Any]) -> None:
    folder = path.parent
    try:
        folder.mkdir(exist_ok=True)
        remove_drafts(folder)
        if os.path.lexists(path) and not is_checkpoint(path):
            raise FileExistsError(0, "another file has that name")
        with atomic_write(path) as file:
            torch.save({"format_version": FORMAT_VERSION, "team": None, **state}, file)
    except (OSError, RuntimeError) as error:
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        message = f"`{path}` cannot be written: {getattr(cause, 'strerror', None) or cause}"
        notes = [f"`{each.name}` is whole, and `resume` goes on from it" for each in listed(folder)]
        raise Fault(CHECKPOINT_FAILED(message, notes=notes[-1:])) from None


def newest(
    folder: Path, warn: Callable[[Diagnostic], None], *, tidy: bool = False
) -> tuple[Path, dict[str, Any]] | None:
    """Returns the last whole checkpoint. With `tidy`, damaged later ones are renamed."""
    damaged: dict[Path, Diagnostic] = {}
    for path in reversed(listed(folder)):
        try:
            state = read(path)
        except _DamagedError as fault:
            damaged[path] = fault.diagnostics[0]
            continue
        for each, problem in damaged.items():
            warn(CHECKPOINT_FAILED(problem.message, notes=[f"`{path.name}` is used"]).as_warning())
            if tidy:
                each.rename(Output(each.with_suffix(".damaged"), "damaged").or_numbered().path)
        return path, state
    if damaged:
        raise Fault(*damaged.values())
    return None


def of_run(path: Path, warn: Callable[[Diagnostic], None]) -> dict[str, Any]:
    """Returns the state in a checkpoint, or in the newest whole one of a folder of them."""
    if path.is_file():
        return read(path)
    if found := newest(path, warn):
        return found[1]
    raise Fault(CHECKPOINT_FAILED(f"`{path.parent}` has no checkpoint yet"))


def read(path: Path) -> dict[str, Any]:
    """Returns a checkpoint's state, and runs no pickled code. torch would skip the checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise ValueError("a checksum differs")
        state: dict[str, Any] = torch.load(path, "cpu", weights_only=True, mmap=True)
        version = state["format_version"]
    except Exception as error:  # a damaged file can raise any
        is_code = type(error).__name__ == "UnpicklingError"
        reason = "it holds more than tensors and plain data" if is_code else str(error)[:80]
        raise _DamagedError(CHECKPOINT_FAILED(f"`{path}` is damaged: {reason}")) from None
    if version != FORMAT_VERSION:
        message = f"`{path}` is of format {version}, and this version reads {FORMAT_VERSION}"
        raise Fault(CHECKPOINT_FAILED(message, help="upgrade Shapewright"))
    return state


@contextmanager
def refusing_mismatch() -> Iterator[None]:
    """Raises a Fault if the block cannot load a checkpoint's state into what a Plan has built."""
    try:
        yield
    except (KeyError, ValueError, RuntimeError) as error:
        reason = (
            f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        )
        raise Fault(
            CHECKPOINT_FAILED(f"the checkpoint does not fit the config: {reason}")
        ) from None
