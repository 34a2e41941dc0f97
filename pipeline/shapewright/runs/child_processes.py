"""Child processes that end when their parent ends, even if the parent is killed with SIGKILL.

They are a sweep's joblib workers, each worker's current job, and a run's local followers.
Running this module with the arguments `PARENT MODULE ARGS` runs `python -m MODULE ARGS` as one.
"""

import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partialmethod
from typing import IO

from shapewright import machine

STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_LOOK_EVERY = 0.1


@contextmanager
def tethered_workers() -> Iterator[None]:
    """Tethers the workers that joblib starts in the block. Hydra's launcher has no such option."""
    from joblib import parallel  # type: ignore[import-untyped]

    class Tethered(parallel.LokyBackend):  # type: ignore[misc]
        configure = partialmethod(
            parallel.LokyBackend.configure, initializer=_start_worker, initargs=(os.getpid(),)
        )

    plain = parallel.BACKENDS["loky"]
    parallel.register_parallel_backend("loky", Tethered)
    try:
        yield
    finally:
        parallel.register_parallel_backend("loky", plain)


def tethered(module: str, *words: str) -> list[str]:
    """Returns the command that runs a module, which gets SIGTERM once this process has ended."""
    return [sys.executable, "-P", "-m", __name__, str(os.getpid()), module, *words]


def run_tethered(words: Sequence[str], log: IO[str]) -> int:
    """Runs `shapewright WORDS` in a process of its own, and returns its status."""
    command = tethered("shapewright", *words)
    return subprocess.call(
        command, env=machine.for_child(), stdin=subprocess.DEVNULL, stdout=log, stderr=log
    )


def _start_worker(sweep: int) -> None:
    for number in STOP_SIGNALS:  # its job gets them too, and joblib would kill that with it
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    _signal_when_orphaned(sweep, signal.SIGKILL)


def _signal_when_orphaned(parent: int, number: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_LOOK_EVERY)
        os.kill(os.getpid(), number)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    _signal_when_orphaned(int(sys.argv.pop(1)), signal.SIGTERM)
    runpy.run_module(sys.argv.pop(1), run_name="__main__")
