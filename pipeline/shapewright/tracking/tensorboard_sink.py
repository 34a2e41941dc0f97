"""Writes a run's metrics as TensorBoard's event files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shapewright.plan import Plan
from shapewright.tracking.sink import Metrics, Sink

_SUFFIX = ".shapewright"


class TensorBoardSink(Sink):
    """Logs scalars with the frame count as the step. A resumed run rewrites its history."""

    name = "TensorBoard"
    _writer: Any = None

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def open(self, plan: Plan, history: Sequence[Metrics] = ()) -> None:
        from torch.utils.tensorboard import SummaryWriter

        for earlier in self._folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
            earlier.unlink()
        # Other tools' event files are kept. The purge stops TensorBoard from showing a step twice.
        purge = 0 if history else None
        self._writer = SummaryWriter(
            self._folder, purge_step=purge, flush_secs=10, filename_suffix=_SUFFIX
        )
        for metrics in history:
            self.metrics(metrics)

    def metrics(self, metrics: Metrics) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, int(metrics["frames"]))

    def close(self, *, failed: bool) -> None:
        if self._writer:
            self._writer.close()
