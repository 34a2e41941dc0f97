"""Everything that only Linux offers. Each function also works, more modestly, on other systems."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from math import ceil
from pathlib import Path
from typing import IO

IS_LINUX = sys.platform == "linux"
_CGROUPS, _OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cgroup_memory() -> int | None:
    """Returns the memory limit of a container or a Slurm job in bytes, if there is one."""
    limits = [*_cgroup_limits("memory.max"), *_cgroup_limits("memory/memory.limit_in_bytes")]
    return min((size for (size,) in limits), default=None)


def cgroup_cores() -> int | None:
    """Returns how many cores a container or a Slurm job may keep busy, or None without a limit."""
    return min((ceil(quota / period) for quota, period in _cgroup_limits("cpu.max")), default=None)


def _cgroup_limits(name: str) -> Iterator[list[int]]:
    """Yields the numbers in the file `name`, for this process's cgroup and each one above it."""
    if not IS_LINUX:
        return
    own = Path()
    with suppress(OSError):
        own = Path(_OWN_CGROUP.read_text().partition("0::/")[2].strip())
    for group in (own, *own.parents):
        with suppress(ValueError, OSError):  # the file has the word `max` if there is no limit
            yield [*map(int, (_CGROUPS / group / name).read_bytes().split())]


def allowed_cores() -> list[int]:
    """Returns the numbers of the cores that this process may use, or `[]` if that is unknown."""
    return sorted(os.sched_getaffinity(0)) if IS_LINUX else []


def schedule_as_worker(core: int | None) -> None:
    """Keeps this process from preempting the one that wakes it, and pins it to any given core."""
    with suppress(OSError):
        if IS_LINUX:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            if core is not None:
                os.sched_setaffinity(0, {core})


def anonymous_file() -> IO[bytes]:
    """Returns a file that disappears with the last process that holds it open."""
    if IS_LINUX and hasattr(os, "memfd_create"):  # some builds of Python lack it
        return os.fdopen(os.memfd_create("shapewright"), "r+b")
    return tempfile.TemporaryFile()


def reserve_space(file: IO[bytes], size: int) -> None:
    """Raises OSError now if the disk is too full. Writing to a mapped file would crash later."""
    if IS_LINUX:
        os.posix_fallocate(file.fileno(), 0, size)


def first_environment(pid: str) -> list[bytes]:
    """Returns the `NAME=value` pairs with which a process started, or `[]` if they are unknown."""
    with suppress(OSError):
        if IS_LINUX:
            return Path("/proc", pid, "environ").read_bytes().split(b"\0")
    return []


def loopback_interface() -> str:
    return "lo" if IS_LINUX else "lo0"


def kill_group_when_closed(pipe: int) -> None:
    """Kills this process and its group once the pipe's other end is closed.

    No Python code has to run for that, so it also ends a process that hangs in native code.
    """
    if IS_LINUX:
        import fcntl

        signal.signal(signal.SIGIO, signal.SIG_DFL)  # which is fatal on Linux, and not on macOS
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
    else:
        script = "trap '' HUP INT TERM USR1 USR2; read -r _; kill -9 0"
        quiet = subprocess.DEVNULL
        subprocess.Popen(["/bin/sh", "-c", script], stdin=pipe, stdout=quiet, stderr=quiet)
