"""Defers Ctrl-C and other signals until a run reaches a point where it can save."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS

STOP_FILE = "SHAPEWRIGHT_STOP_FILE"
"""The environment variable that names the file which a sweep creates to stop its jobs."""
_POLL_SECONDS = 0.5


class Stopped(KeyboardInterrupt):
    """Raised when a run has saved, after a signal told it to stop."""

    def __init__(self, number: int, folder: Path | None = None) -> None:
        super().__init__(number)
        self.number, self.folder = number, folder


class DeferredSignals:
    """Holds back signals until `handle`, which saves and stops. A second Ctrl-C acts at once.

    If the program has its own handler, that is called after the save. This is how submitit gets its
    SIGUSR2 and requeues the job.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._stop_file, self._last_poll = os.environ.get(STOP_FILE), 0.0
        self._has_forwarded = self._stop_requested = False
        self._handlers: dict[int, Any] = {}
        self._pending: list[int] = []

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2"):
                number: Any = getattr(signal, name, None)
                handler = number and signal.getsignal(number)
                if callable(handler) or (handler == signal.SIG_DFL and name != "SIGUSR2"):
                    self._handlers[number] = signal.signal(number, self._defer)
        return self

    def __exit__(self, error_type: object, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if error_type is None:
            for number in self._pending:
                if number in (signal.SIGINT, signal.SIGTERM) and self._has_custom_handler(number):
                    self._handlers[number](number, None)

    def handle(self, save: Callable[[], None]) -> None:
        while self._pending:
            save()
            number = self._pending.pop(0)
            if not self._has_custom_handler(number):
                raise Stopped(number, self._folder)
            self._has_forwarded = True
            self._handlers[number](number, None)
            self._last_poll = 0
        if self._stop_file and time.monotonic() > self._last_poll + _POLL_SECONDS:
            self._last_poll = time.monotonic()
            self._stop_requested |= Path(self._stop_file).exists()
        if self._stop_requested:
            save()
            raise Stopped(signal.SIGTERM, self._folder)

    @contextmanager
    def refusing_exit(self) -> Iterator[None]:
        """Turns `sys.exit` into a Fault, unless the program's own signal handler called it."""
        try:
            yield
        except SystemExit as error:
            if self._has_forwarded:
                raise
            message = f"the env or a plugin called `sys.exit({error.code!r})`"
            raise Fault(ENV_DIFFERS(message, "env")) from error

    def request_stop(self) -> None:
        """Makes the next call of `handle` save and stop the run, as SIGTERM would."""
        self._stop_requested = True

    def will_stop(self) -> bool:
        """Returns whether a signal or a sweep's stop file will make `handle` stop the run."""
        has_stop_file = bool(self._stop_file) and Path(str(self._stop_file)).exists()
        return has_stop_file or not all(map(self._has_custom_handler, list(self._pending)))

    def _defer(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and number in self._pending:
            raise KeyboardInterrupt
        self._pending.append(number)

    def _has_custom_handler(self, number: int) -> bool:
        handler = self._handlers[number]
        return callable(handler) and handler is not signal.default_int_handler
