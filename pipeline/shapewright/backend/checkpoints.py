"""Writes checkpoints atomically, and reads them back. They hold only tensors and plain data."""

import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from shapewright import machine
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import CHECKPOINT_FAILED
from shapewright.outputs import Output, atomic_write, remove_drafts
from shapewright.tracking.run_files import is_checkpoint, list_checkpoints

FORMAT_VERSION = 2
"""The checkpoint format that is written now. Format 1, from earlier releases, is still read."""


class _DamagedError(Fault):
    """Raised for a damaged checkpoint, so that the caller can fall back to an earlier one."""


def save(folder: Path, frames: int, state: Mapping[str, Any], keep: int) -> None:
    """Writes a checkpoint, and then removes all but the `keep` newest."""
    write(folder / f"{frames:09}.pt", state)
    with suppress(OSError):  # a leftover checkpoint does no harm
        for old in [*filter(is_checkpoint, list_checkpoints(folder))][:-keep]:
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
        latest = list_checkpoints(folder)[-1:]
        notes = [f"`{saved.name}` is intact, and `resume` will use it" for saved in latest]
        raise Fault(CHECKPOINT_FAILED(message, notes=notes)) from None


def newest(
    folder: Path, warn: Callable[[Diagnostic], None], *, tidy: bool = False
) -> tuple[Path, dict[str, Any]] | None:
    """Returns the newest intact checkpoint's path and state. `tidy` renames newer damaged files."""
    damaged: dict[Path, Diagnostic] = {}
    for path in reversed(list_checkpoints(folder)):
        try:
            state = read(path)
        except _DamagedError as fault:
            damaged[path] = fault.diagnostics[0]
            continue
        for file, problem in damaged.items():
            warn(CHECKPOINT_FAILED(problem.message, notes=[f"`{path.name}` is used"]).as_warning())
            if tidy:
                file.rename(Output(file.with_suffix(".damaged"), "damaged").or_numbered().path)
        return path, state
    if damaged:
        raise Fault(*damaged.values())
    return None


def of_run(path: Path, warn: Callable[[Diagnostic], None]) -> dict[str, Any]:
    """Returns the state in a checkpoint file, or in the newest intact checkpoint of a folder."""
    if path.is_file():
        return read(path)
    if checkpoint := newest(path, warn):
        return checkpoint[1]
    raise Fault(CHECKPOINT_FAILED(f"`{path.parent}` has no checkpoint yet"))


def read(path: Path) -> dict[str, Any]:
    """Returns a checkpoint's state, without running pickled code."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch does not verify the checksums
                raise ValueError("a checksum differs")
        is_mapped = not machine.IS_WINDOWS  # which cannot remove a mapped file
        state: dict[str, Any] = torch.load(path, "cpu", weights_only=True, mmap=is_mapped)
        version = state["format_version"]
    except Exception as error:  # a damaged file can raise any exception
        is_code = type(error).__name__ == "UnpicklingError"
        reason = "it holds more than tensors and plain data" if is_code else str(error)[:80]
        raise _DamagedError(CHECKPOINT_FAILED(f"`{path}` is damaged: {reason}")) from None
    if version not in range(1, FORMAT_VERSION + 1):
        message = f"`{path}` is of format {version}, and this version reads up to {FORMAT_VERSION}"
        raise Fault(CHECKPOINT_FAILED(message, help="upgrade Shapewright"))
    return state


@contextmanager
def refusing_mismatch() -> Iterator[None]:
    """Turns an error from loading a checkpoint in the block into a "does not fit" Fault."""
    try:
        yield
    except (KeyError, ValueError, RuntimeError) as error:
        text = " ".join(str(error).split())
        reason = f"it has no {error}" if isinstance(error, KeyError) else text
        message = f"the checkpoint does not fit the config: {reason}"
        raise Fault(CHECKPOINT_FAILED(message)) from None
