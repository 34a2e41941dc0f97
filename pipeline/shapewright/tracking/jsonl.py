"""Writes a run's Plan, trace and metrics to its folder."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from shapewright.outputs import atomic_write
from shapewright.plan import Plan
from shapewright.tracking.sink import Comparison, Metrics, Sink

PLAN, TRACE, METRICS = "plan.json", "trace.jsonl", "metrics.jsonl"
OUTCOME = "outcome.json"
_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.5, 2.0)
"""Seconds between retries when the run ends, which is the last chance to repair a file."""


class JsonlSink(Sink):
    """Writes JSON files, and closes them after each write so that a killed run keeps its logs.

    A failed write may leave half a line, so the next call rewrites that whole file.
    """

    name = "the run's folder"
    can_recover = True

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lines: list[bytes] = []
        """Every line that `metrics.jsonl` should contain."""
        self._unwritten: dict[str, list[bytes]] = {}
        """The content of each file that is not up to date."""

    def open(self, plan: Plan, history: Sequence[Metrics] = ()) -> None:
        self._lines = [_line(metrics) for metrics in history]
        self._unwritten |= {PLAN: [plan.model_dump_json(indent=1).encode()], METRICS: self._lines}
        self._flush()

    def trace(self, comparisons: Sequence[Comparison]) -> None:
        self._unwritten[TRACE] = [_line(asdict(comparison)) for comparison in comparisons]
        self._flush()

    def metrics(self, metrics: Metrics) -> None:
        self._lines.append(_line(metrics))
        if METRICS not in self._unwritten:
            self._unwritten[METRICS] = self._lines
            with (self._folder / METRICS).open("ab") as file:
                file.write(self._lines[-1])
            del self._unwritten[METRICS]
        self._flush()

    def close(self, *, failed: bool) -> None:
        for pause in _PAUSES:
            with suppress(OSError):
                return self._flush()
            time.sleep(pause)
        return self._flush()

    def _flush(self) -> None:
        """Tries to write every outdated file, and then raises the first error, if any."""
        errors = []
        for name, content in list(self._unwritten.items()):
            try:
                with atomic_write(self._folder / name) as file:
                    file.writelines(content)
                del self._unwritten[name]
            except OSError as error:
                errors.append(error)
        if errors:
            raise errors[0]


def _line(values: object) -> bytes:
    return json.dumps(values).encode() + b"\n"
