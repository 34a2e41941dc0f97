"""What this process may use of the machine."""

import gc
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from math import ceil
from pathlib import Path

CORES = "SHAPEWRIGHT_CORES"
"""The variable through which a sweep, or a user, gives a run its share."""
IMPORTED = time.monotonic()
"""When this process imported Shapewright."""
_MANY_MODULES = 200


def memory() -> int | None:
    """Physical memory, or the container's limit if that is lower."""
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(ValueError, OSError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits, default=None)


def cores() -> int:
    """The least of what the system, the container, Slurm and `CORES` allow."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    with suppress(ValueError, OSError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(ceil(int(quota) / int(period)))
    for name in (CORES, "SLURM_CPUS_PER_TASK"):
        with suppress(KeyError, ValueError):
            limits.append(int(os.environ[name]))
    return max(1, min(filter(None, limits), default=1))


def sharing_cores(processes: int) -> AbstractContextManager[None]:
    """A block in which this process, and those that it starts, use one of so many equal shares."""
    return environment(**{CORES: str(max(1, cores() // processes))})


def for_child() -> dict[str, str]:
    """The environment in which another interpreter imports what this one does."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def ending(status: int) -> str:
    """How a child has ended, from its `returncode`."""
    return f"by {signal.Signals(-status).name}" if status < 0 else f"with status {status}"


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def importing() -> Iterator[None]:
    """Large imports make many objects and no garbage, which the collector would search in vain."""
    modules, was_enabled = len(sys.modules), gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules + _MANY_MODULES:
            gc.freeze()
        if was_enabled:
            gc.enable()
