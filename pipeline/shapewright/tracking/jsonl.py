"""Writes a run's Plan, trace and metrics to its folder."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from shapewright.plan import Plan
from shapewright.tracking.files import replace_text
from shapewright.tracking.sink import Comparison, Metrics, Sink

PLAN, TRACE, METRICS = "plan.json", "trace.jsonl", "metrics.jsonl"
OUTCOME = "outcome.json"


class JsonlSink(Sink):
    """A sink of JSON files. It closes each after each write, so a killed run leaves what it had."""

    name = "the run's folder"

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def open(self, plan: Plan, history: Sequence[Metrics] = ()) -> None:
        replace_text(self._folder / PLAN, plan.model_dump_json(indent=1))
        replace_text(self._folder / METRICS, "".join(json.dumps(each) + "\n" for each in history))

    def trace(self, comparisons: Sequence[Comparison]) -> None:
        lines = [json.dumps(asdict(comparison)) + "\n" for comparison in comparisons]
        replace_text(self._folder / TRACE, "".join(lines))

    def metrics(self, metrics: Metrics) -> None:
        with (self._folder / METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics) + "\n")
