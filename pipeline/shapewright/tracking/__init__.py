"""Logs a run's shape trace and metrics to sinks: JSON lines, W&B and TensorBoard."""

from shapewright.tracking.scores import Metrics
from shapewright.tracking.sink import Comparison, JsonlSink, Sink, Tracker

__all__ = ["Comparison", "JsonlSink", "Metrics", "Sink", "Tracker"]
