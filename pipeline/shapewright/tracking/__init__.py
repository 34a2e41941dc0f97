"""Logs a run's shape trace and metrics to sinks: JSON lines, W&B and TensorBoard."""

from shapewright.tracking.file_sinks import JsonlSink
from shapewright.tracking.sink import Comparison, Metrics, Sink, Tracker

__all__ = ["Comparison", "JsonlSink", "Metrics", "Sink", "Tracker"]
