"""Ctrl-C and other signals: a run first reaches a point where it can save."""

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
"""The variable in which a sweep names the file that it makes to stop its jobs."""
_LOOK_EVERY = 0.5


class Stopped(KeyboardInterrupt):
    """Raised when a run has saved, after a signal told it to stop."""

    def __init__(self, number: int, folder: Path | None = None) -> None:
        super().__init__(number)
        self.number, self.folder = number, folder


class Signals:
    """Holds signals back until `attend`. A second Ctrl-C does not wait.

    Where the program has a handler of its own, that decides what follows the save. So submitit
    gets its SIGUSR2 and requeues the job.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._flag, self._looked = os.environ.get(STOP_FILE), 0.0
        self._has_passed_on = self._is_asked = False
        self._handlers: dict[int, Any] = {}
        self._pending: list[int] = []

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2"):
                number: Any = getattr(signal, name, None)
                handler = number and signal.getsignal(number)
                if callable(handler) or (handler == signal.SIG_DFL and name != "SIGUSR2"):
                    self._handlers[number] = signal.signal(number, self._hold)
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        for number in self._pending if kind is None else ():
            if number in (signal.SIGINT, signal.SIGTERM) and self._is_handled(number):
                self._handlers[number](number, None)

    def attend(self, save: Callable[[], None]) -> None:
        while self._pending:
            save()
            number = self._pending.pop(0)
            if not self._is_handled(number):
                raise Stopped(number, self._folder)
            self._has_passed_on = True
            self._handlers[number](number, None)
            self._looked = 0
        if self._flag and time.monotonic() > self._looked + _LOOK_EVERY:
            self._looked = time.monotonic()
            self._is_asked |= Path(self._flag).exists()
        if self._is_asked:
            save()
            raise Stopped(signal.SIGTERM, self._folder)

    @contextmanager
    def refusing_exit(self) -> Iterator[None]:
        """Makes a Fault of `sys.exit`, unless the program's own handler of a signal calls it."""
        try:
            yield
        except SystemExit as error:
            if self._has_passed_on:
                raise
            message = f"the env or a plugin called `sys.exit({error.code!r})`"
            raise Fault(ENV_DIFFERS(message, "env")) from error

    def ask_to_stop(self) -> None:
        """Has `attend` end the run as SIGTERM does."""
        self._is_asked = True

    def is_to_stop(self) -> bool:
        """Whether `attend` is sure to end the run."""
        is_flagged = bool(self._flag) and Path(str(self._flag)).exists()
        return is_flagged or not all(map(self._is_handled, list(self._pending)))

    def _hold(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and number in self._pending:
            raise KeyboardInterrupt
        self._pending.append(number)

    def _is_handled(self, number: int) -> bool:
        handler = self._handlers[number]
        return callable(handler) and handler is not signal.default_int_handler
