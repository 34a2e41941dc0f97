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
"""Seconds between the attempts at a run's end, after which no later write would mend a file."""


class JsonlSink(Sink):
    """A sink of JSON files. It closes each after each write, so a killed run leaves what it had.

    A file whose write has failed may end in half a line, so the next call writes it anew.
    """

    name = "the run's folder"
    can_recover = True

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lines: list[bytes] = []
        """All that `metrics.jsonl` should hold."""
        self._unwritten: dict[str, list[bytes]] = {}
        """The content of each file that is not up to date."""

    def open(self, plan: Plan, history: Sequence[Metrics] = ()) -> None:
        self._lines = [_line(each) for each in history]
        self._unwritten |= {PLAN: [plan.model_dump_json(indent=1).encode()], METRICS: self._lines}
        self._catch_up()

    def trace(self, comparisons: Sequence[Comparison]) -> None:
        self._unwritten[TRACE] = [_line(asdict(each)) for each in comparisons]
        self._catch_up()

    def metrics(self, metrics: Metrics) -> None:
        self._lines.append(_line(metrics))
        if METRICS not in self._unwritten:
            self._unwritten[METRICS] = self._lines
            with (self._folder / METRICS).open("ab") as file:
                file.write(self._lines[-1])
            del self._unwritten[METRICS]
        self._catch_up()

    def close(self, *, failed: bool) -> None:
        for pause in _PAUSES:
            with suppress(OSError):
                return self._catch_up()
            time.sleep(pause)
        return self._catch_up()

    def _catch_up(self) -> None:
        """Writes each file that is not up to date. One that fails does not hold up the others."""
        errors = []
        for name, content in list(self._unwritten.items()):
            try:
                with atomic_write(self._folder / name) as file:
                    file.writelines(content)
            except OSError as error:
                errors.append(error)
            else:
                del self._unwritten[name]
        if errors:
            raise errors[0]


def _line(values: object) -> bytes:
    return json.dumps(values).encode() + b"\n"
