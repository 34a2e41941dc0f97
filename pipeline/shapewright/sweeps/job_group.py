"""What a sweep and a study share: a folder of jobs that are launched and stopped together."""

import signal
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from shapewright import machine
from shapewright.config.sweeps import JOBLIB, SweepSettings
from shapewright.runs.child_processes import STOP_SIGNALS, tethered_workers
from shapewright.runs.locking import is_locked, refuse_nonempty
from shapewright.sweeps.task import STOP, Finish
from shapewright.tracking.run_files import runs_under


class JobGroup(ABC):
    """A folder whose jobs run through one of Hydra's launchers."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.stopped_by: int | None = None
        """The signal that has told the jobs to stop, if any."""

    @abstractmethod
    def run(self, finish: Finish) -> None:
        """Runs every job that has not finished."""

    @contextmanager
    def launching(self, settings: SweepSettings) -> Iterator[None]:
        """Makes Ctrl-C or SIGTERM in the block create `.stop`, a file that tells all jobs to stop.

        Closing the terminal does so only if the jobs run on this machine.
        """

        def stop(number: int, frame: object) -> None:
            if self.stopped_by and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.stopped_by = number
            (self.folder / STOP).touch()

        if not settings.is_serial:
            machine.refuse_on_windows(
                "parallel jobs", "hydra/launcher", "use `hydra/launcher=basic`"
            )
        refuse_nonempty(self.folder / STOP)
        (self.folder / STOP).unlink(missing_ok=True)
        with ExitStack() as cleanup:
            for number in STOP_SIGNALS if settings.is_local else (signal.SIGINT, signal.SIGTERM):
                is_main = threading.current_thread() is threading.main_thread()
                if is_main and signal.getsignal(number) != signal.SIG_IGN:
                    cleanup.callback(signal.signal, number, signal.signal(number, stop))
            if settings.launcher == JOBLIB:
                cleanup.enter_context(tethered_workers())
            try:
                yield
            except Exception:
                # submitit gives up at the first job that has died, while others still run.
                self.wait_for(runs_under(self.folder, everything=True))
                raise
        (self.folder / STOP).unlink(missing_ok=True)

    def wait_for(self, jobs: Iterable[Path]) -> None:
        """Waits until no process writes to these folders, or a signal has come."""
        for job in jobs:
            while not self.stopped_by and is_locked(job):
                time.sleep(0.2)
