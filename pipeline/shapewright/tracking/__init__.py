"""Where a run's trace and metrics go: JSON lines, W&B, and whatever else is a Sink."""

from shapewright.tracking.jsonl import JsonlSink
from shapewright.tracking.sink import Comparison, Metrics, Sink, Tracker

__all__ = ["Comparison", "JsonlSink", "Metrics", "Sink", "Tracker"]
