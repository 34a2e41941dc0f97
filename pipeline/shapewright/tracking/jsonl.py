"""The files of a run's folder."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from shapewright.plan import Plan
from shapewright.tracking.sink import Comparison, Metrics, Sink

PLAN, TRACE, METRICS = "plan.json", "trace.jsonl", "metrics.jsonl"


class JsonlSink(Sink):
    """Closes each file after each write, so that a killed run leaves what it had."""

    name = "the run's folder"

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def open(self, plan: Plan) -> None:
        (self._folder / PLAN).write_text(plan.model_dump_json(indent=1), encoding="utf-8")

    def trace(self, comparisons: Sequence[Comparison]) -> None:
        lines = [json.dumps(asdict(comparison)) + "\n" for comparison in comparisons]
        (self._folder / TRACE).write_text("".join(lines), encoding="utf-8")

    def metrics(self, metrics: Metrics) -> None:
        with (self._folder / METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics) + "\n")
