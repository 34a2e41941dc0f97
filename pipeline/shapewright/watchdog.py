"""Ends a call of an env that hangs in this process, by raising inside it."""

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
"""Time is counted in the watchdog's ticks, so none passes while the process is suspended."""
_GRACE = 2.0
"""Seconds that a call may still take once the run is to stop."""
_SIGNAL = getattr(signal, "SIGURG", None)
"""One that few programs use, and that does nothing where there is no handler."""


class Abandoned(BaseException):
    """Raised inside an env's call. It is no Exception, which the env might catch."""


class Deadline:
    """A time limit for each block that is run `with` it. It holds in the main thread only."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.waited = 0.0
        self.has_expired = False
        """Whether a block has been abandoned, for its time or because the run is to stop."""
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
def abandoning_calls(is_to_stop: Callable[[], bool]) -> Iterator[None]:
    """Within the block, a slow call raises `Abandoned` once `is_to_stop`."""
    _WATCHDOG.reasons.append(is_to_stop)
    try:
        yield
    finally:
        _WATCHDOG.reasons.remove(is_to_stop)


class _Watchdog:
    """A thread that signals the main one. A signal, unlike a flag, also ends a sleep or a wait."""

    def __init__(self) -> None:
        self.call: Deadline | None = None
        self.reasons: list[Callable[[], bool]] = []
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        is_running = self._thread is not None and self._thread.is_alive()
        if _SIGNAL and not is_running and threading.current_thread() is threading.main_thread():
            signal.signal(_SIGNAL, self._interrupt)
            self._thread = threading.Thread(target=self._watch, name="env watchdog", daemon=True)
            self._thread.start()

    def _watch(self) -> None:
        while _SIGNAL:
            time.sleep(_TICK)
            if call := self.call:
                call.waited += _TICK
                if self._is_due(call):
                    signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)

    def _is_due(self, call: Deadline) -> bool:
        is_late = call.waited > call.seconds + _TICK
        return is_late or (call.waited > _GRACE and any(each() for each in self.reasons))

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if self.call and self._is_due(self.call) and frame and not _is_debugged(frame):
            raise Abandoned(f"{frame.f_code.co_filename}:{frame.f_lineno}")


def _is_debugged(frame: FrameType) -> bool:
    """Whether the wait is at a breakpoint."""
    return any(each.f_globals.get("__name__") == "bdb" for each, _ in walk_stack(frame))


_WATCHDOG = _Watchdog()
