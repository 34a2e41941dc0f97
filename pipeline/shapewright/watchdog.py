"""Interrupts an env call that hangs in this process, by raising an exception inside the call."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_HANGS

_TICK = 0.25
"""Seconds between checks of an env call. Timeouts count checks, so suspended time is ignored."""
_GRACE = 2.0
"""Seconds that an env call may run before a request to stop the run may interrupt it."""
_SIGNAL = getattr(signal, "SIGURG", None)
"""The signal that interrupts a hung env call. Few programs use it, and by default it is ignored."""


class Abandoned(BaseException):
    """Raised inside a slow env call to abort it. The env's `except Exception` cannot catch it."""


class Deadline:
    """A reusable context manager that interrupts an env call after `seconds`. Main thread only."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.waited = 0.0
        self.has_expired = False
        """Whether a block was interrupted, by the time limit or by a request to stop."""
        _WATCHDOG.start()

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self.waited, _WATCHDOG.call = 0.0, self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if _WATCHDOG.call is self:
            _WATCHDOG.call = None
        self.has_expired |= isinstance(error, Abandoned)
        if isinstance(error, Abandoned) and self.waited > self.seconds:
            message = f"the env gave no answer in {self.seconds:g} s"
            fix = "if it is only slow, raise `collector.timeout`"
            notes = [f"it was at {error}"]
            raise Fault(ENV_HANGS(message, "collector.timeout", notes=notes, help=fix)) from None


@contextmanager
def abandoning_calls(should_stop: Callable[[], bool]) -> Iterator[None]:
    """Inside the block, makes a slow env call raise `Abandoned` once `should_stop()` is true."""
    _WATCHDOG.stop_checks.append(should_stop)
    try:
        yield
    finally:
        _WATCHDOG.stop_checks.remove(should_stop)


class _Watchdog:
    """A thread that times the current env call, and interrupts it with a signal if it overruns."""

    def __init__(self) -> None:
        self.call: Deadline | None = None
        self.stop_checks: list[Callable[[], bool]] = []
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        is_running = self._thread is not None and self._thread.is_alive()
        if _SIGNAL and not is_running and threading.current_thread() is threading.main_thread():
            signal.signal(_SIGNAL, self._interrupt)
            self._thread = threading.Thread(
                target=self._watch, args=[_SIGNAL], name="env watchdog", daemon=True
            )
            self._thread.start()

    def _watch(self, number: int) -> None:
        while True:
            time.sleep(_TICK)
            if call := self.call:
                call.waited += _TICK
                if self._should_interrupt(call):
                    signal.pthread_kill(threading.main_thread().ident or 0, number)

    def _should_interrupt(self, call: Deadline) -> bool:
        is_late = call.waited > call.seconds + _TICK
        return is_late or (call.waited > _GRACE and any(check() for check in self.stop_checks))

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if self.call and self._should_interrupt(self.call) and frame:
            modules = (caller.f_globals.get("__name__") for caller, _ in walk_stack(frame))
            if "bdb" not in modules:  # waiting at a debugger's breakpoint is not a hang
                raise Abandoned(f"{frame.f_code.co_filename}:{frame.f_lineno}")


_WATCHDOG = _Watchdog()
