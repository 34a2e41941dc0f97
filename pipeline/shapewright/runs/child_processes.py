"""Child processes that end when their parent ends, even if the parent is killed with SIGKILL.

They are a sweep's joblib workers and their jobs, and the extra ranks of a distributed run.
Running this module with the arguments `PARENT_PID MODULE ARGS` starts `MODULE` as such a child.
"""

import os
import runpy
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partialmethod

STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_POLL_SECONDS = 0.1


@contextmanager
def tethered_workers() -> Iterator[None]:
    """Makes joblib's workers end with this process. Hydra's launcher has no option for that."""
    from joblib import parallel  # type: ignore[import-untyped]

    class Backend(parallel.LokyBackend):  # type: ignore[misc]
        configure = partialmethod(
            parallel.LokyBackend.configure, initializer=_start_worker, initargs=(os.getpid(),)
        )

    original = parallel.BACKENDS["loky"]
    parallel.register_parallel_backend("loky", Backend)
    try:
        yield
    finally:
        parallel.register_parallel_backend("loky", original)


def tethered(module: str, *arguments: str) -> list[str]:
    """Returns a command like `python -m module`, whose process gets SIGTERM when this one ends."""
    return [sys.executable, "-P", "-m", __name__, str(os.getpid()), module, *arguments]


def _start_worker(parent: int) -> None:
    # The job receives these signals too and saves. If its worker died, joblib would kill the job.
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    _signal_when_orphaned(parent, signal.SIGKILL)


def _signal_when_orphaned(parent: int, number: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os.kill(os.getpid(), number)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    _signal_when_orphaned(int(sys.argv.pop(1)), signal.SIGTERM)
    runpy.run_module(sys.argv.pop(1), run_name="__main__")
