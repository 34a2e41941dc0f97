"""Logs a run's metrics, and its predicted and observed shapes, to files, W&B and TensorBoard."""

from shapewright.tracking.file_sinks import JsonlSink
from shapewright.tracking.scores import Metrics
from shapewright.tracking.sink import Comparison, Sink, Tracker

__all__ = ["Comparison", "JsonlSink", "Metrics", "Sink", "Tracker"]
