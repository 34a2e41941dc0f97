"""Measures how an iteration's time divides among its parts."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Adds up wall time by named part, such as collecting or learning. One part runs at a time."""

    def __init__(self, *parts: str) -> None:
        self._parts, self._part = parts, parts[0]
        self._seconds: dict[str, float] = {}
        self._since = time.perf_counter()

    def switch(self, part: str) -> None:
        now = time.perf_counter()
        self._seconds[self._part] = self._seconds.get(self._part, 0) + now - self._since
        self._part, self._since = part, now

    @contextmanager
    def measure(self, part: str) -> Iterator[None]:
        outer = self._part
        self.switch(part)
        try:
            yield
        finally:
            self.switch(outer)

    def restart(self, part: str) -> None:
        self.switch(part)
        self._seconds = dict.fromkeys(self._parts, 0.0)

    def metrics(self) -> dict[str, float]:
        self.switch(self._part)
        return {f"time/{part}": round(seconds, 4) for part, seconds in self._seconds.items()}
