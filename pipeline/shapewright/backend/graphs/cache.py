"""Compiles a part of a graph for the CPU in a child process, and caches the result on disk."""

import hashlib
import os
import pickle
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import Tensor
from torch.fx import GraphModule

from shapewright import machine
from shapewright.backend.graphs.guards import Obstacle
from shapewright.backend.graphs.rehearsal import NotCompiledError
from shapewright.watchdog import Deadline

MOST_BYTES = 2**29
_ABANDONED_SECONDS = 24 * 3600
_TICK_SECONDS, _MOST_WAIT_SECONDS = 15, 300
_SCRATCH = "shapewright-compiling-"
_OWN_NAME = re.compile(rf"[0-9a-f]{{64}}\.(pt2|lock)|{_SCRATCH}\w+")
"""What the cache may delete. The user chooses the folder, so it may hold other files."""
_WORKER = Path(__file__).with_name("inductor.py")


def missing_compiler() -> str | None:
    """Returns the name of the C++ compiler that Inductor would run, if it is not installed."""
    name = os.environ.get("CXX") or {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    return None if shutil.which(name) else name


def compiled_for_cpu(
    module: GraphModule, inputs: Sequence[Tensor], report: Callable[[float], None]
) -> Callable[..., Sequence[Tensor]]:
    """Returns the compiled module. While it compiles, `report` is given the seconds so far."""
    layouts = [(tuple(tensor.shape), tensor.stride(), tensor.dtype) for tensor in inputs]
    threads = torch.get_num_threads()
    system = (torch.__version__, platform.libc_ver(), sorted(torch.cpu.get_capabilities().items()))
    key = repr((module.code, layouts, threads, system, _WORKER.read_text("utf-8")))
    with tempfile.TemporaryDirectory() as spare, Deadline(float("inf")):  # a signal ends the wait
        folder = machine.private_cache("graphs") or Path(spare)
        path = folder / f"{hashlib.sha256(key.encode()).hexdigest()}.pt2"
        with _locked_if_missing(path, report):
            try:
                run = _load(path)
            except (OSError, RuntimeError, zipfile.BadZipFile, zlib.error):
                _compile((module.code, layouts, threads), path, report)
                run = _load(path)
                _prune(path)
    return lambda *tensors: run(list(tensors))


@contextmanager
def _locked_if_missing(path: Path, report: Callable[[float], None]) -> Iterator[None]:
    """Waits while another job compiles the same graph, but not for ever: it may be suspended."""
    lock = FileLock(path.with_suffix(".lock"))
    for waited in range(_TICK_SECONDS, _MOST_WAIT_SECONDS, _TICK_SECONDS):
        with suppress(Timeout):
            if path.exists() or lock.acquire(_TICK_SECONDS):
                break
        report(waited)
    try:
        yield
    finally:
        lock.release()


def _load(package: Path) -> Any:
    """Returns an entry's function. Raises if it is missing, damaged or cannot be linked."""
    with zipfile.ZipFile(package) as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(damaged)
    os.utime(package)
    return torch._C._aoti.AOTIModelPackageLoader(str(package), "model", True, 1, -1).boxed_run


def _compile(job: object, path: Path, report: Callable[[float], None]) -> None:
    """Runs Inductor, whose imports and memory then never burden the run's own process."""
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=path.parent) as scratch:
        draft, log = Path(scratch, "graph.pt2"), Path(scratch, "log")
        draft.with_suffix(".job").write_bytes(pickle.dumps(job))
        variables = {"TORCHINDUCTOR_CACHE_DIR": scratch, "TMPDIR": scratch}
        variables["AOT_INDUCTOR_ENABLE_LINE_TABLES"] = "0"  # debug information costs seconds
        with log.open("wb") as output:
            child = subprocess.Popen(
                [sys.executable, "-P", _WORKER, draft],
                env=machine.child_environment() | variables,
                stdout=output,
                stderr=output,
                start_new_session=True,  # so that Ctrl-C reaches only the run, which saves first
            )
        _wait_for(child, report)
        if child.returncode:
            lines = log.read_text(errors="replace").strip().splitlines()
            cause = lines[-1] if lines else f"it ended {machine.describe_exit(child.returncode)}"
            raise NotCompiledError(Obstacle(f"the compiler failed: {cause}"))
        draft.replace(path)


def _wait_for(child: subprocess.Popen[bytes], report: Callable[[float], None]) -> None:
    start = time.monotonic()
    try:
        while child.poll() is None:
            report(time.monotonic() - start)
            with suppress(subprocess.TimeoutExpired):
                child.wait(_TICK_SECONDS)
    finally:
        if child.poll() is None:
            child.kill() if machine.IS_WINDOWS else os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def _prune(newest: Path) -> None:
    """Deletes the least recently used graphs beyond `MOST_BYTES`, and what killed runs left."""
    entries, total = [], 0
    for path in (path for path in newest.parent.iterdir() if _OWN_NAME.fullmatch(path.name)):
        with suppress(OSError):  # another run may be pruning too
            entries.append((path.stat().st_mtime, path.stat().st_size, path))
    for used, size, path in sorted(entries, reverse=True):
        total += size if path.suffix == ".pt2" else 0
        is_old = path.suffix != ".pt2" and time.time() - used > _ABANDONED_SECONDS
        if is_old or (path.suffix == ".pt2" and total > MOST_BYTES and path != newest):
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
