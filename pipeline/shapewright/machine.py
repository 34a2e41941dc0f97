"""The memory and cores available to this process, and helpers for its environment and children."""

import gc
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from platformdirs import user_cache_path

from shapewright import linux
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import MACHINE_LACKS

IS_WINDOWS = os.name == "nt"
CORES = "SHAPEWRIGHT_CORES"
"""The environment variable with which a sweep or a user limits a run's cores."""
CACHE = "SHAPEWRIGHT_CACHE"
"""The environment variable that names another folder for compiled code."""
IMPORTED = time.monotonic()
"""The monotonic time at which this process imported Shapewright."""
_MANY_MODULES = 200


def memory() -> int | None:
    """Returns the physical memory in bytes, or a container's or Slurm job's limit if lower."""
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(filter(None, [*limits, linux.cgroup_memory()]), default=None)


def cores() -> int:
    """Returns the lowest core limit among the system, the container, Slurm and `CORES`."""
    limits = [len(linux.allowed_cores()) or os.cpu_count(), linux.cgroup_cores()]
    for name in (CORES, "SLURM_CPUS_PER_TASK"):
        with suppress(KeyError, ValueError):
            limits.append(int(os.environ[name]))
    return max(1, min(filter(None, limits), default=1))


def refuse_on_windows(feature: str, key: str, fix: str) -> None:
    """Raises a Fault on Windows, which lacks the signals that keep child processes in step."""
    if IS_WINDOWS:
        message = f"{feature} need Linux or macOS"
        raise Fault(MACHINE_LACKS(message, key, help=f"{fix}, or use WSL"))


def sharing_cores(processes: int) -> AbstractContextManager[None]:
    """Inside the block, makes `cores()` return `1 / processes` of its value, also in children."""
    return environment(**{CORES: str(max(1, cores() // processes))})


def private_cache(name: str) -> Path | None:
    """Returns a folder for compiled code. None if it is unwritable, or another user owns it."""
    folder = Path(os.environ.get(CACHE) or user_cache_path("shapewright")) / name
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if IS_WINDOWS or folder.stat().st_uid == os.getuid():
            folder.chmod(0o700)
            return folder
    return None


def child_environment() -> dict[str, str]:
    """Returns environment variables that give a child interpreter this process's `sys.path`."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def describe_exit(status: int) -> str:
    """Describes a child's `returncode`, as in `by SIGKILL` or `with status 1`."""
    names = {-number: number.name for number in signal.Signals}
    return f"by {names.get(status, f'signal {-status}')}" if status < 0 else f"with status {status}"


@contextmanager
def environment(**variables: str | None) -> Iterator[None]:
    """Sets environment variables inside the block. A value of None unsets the variable."""
    before = {name: os.environ.get(name) for name in variables}
    _set_variables(variables)
    try:
        yield
    finally:
        _set_variables(before)


def _set_variables(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def printing_to(stream: TextIO) -> Iterator[None]:
    """Redirects stdout, even if the block resets it to `sys.__stdout__`. Restores stderr too."""
    before = {name: getattr(sys, name) for name in ("stdout", "__stdout__", "stderr")}
    vars(sys).update(stdout=stream, __stdout__=stream)
    try:
        yield
    finally:
        vars(sys).update(before)


@contextmanager
def importing() -> Iterator[None]:
    """Pauses garbage collection during large imports, which create many objects but no garbage."""
    modules, was_enabled = len(sys.modules), gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules + _MANY_MODULES:
            gc.freeze()
        if was_enabled:
            gc.enable()
