"""The sinks that write to a run's folder: JSON Lines files, and TensorBoard's event files."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from shapewright.outputs import atomic_write
from shapewright.plan import Plan
from shapewright.tracking.run_files import METRICS, PLAN, TRACE, video_path
from shapewright.tracking.scores import Metrics
from shapewright.tracking.sink import Comparison, Sink

_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.5, 2.0)
"""The seconds to wait between attempts to write the logs that are still unwritten at the end."""
_SUFFIX = ".shapewright"


class JsonlSink(Sink):
    """Writes `plan.json`, `trace.jsonl` and `metrics.jsonl`, closing each after every write.

    A failed write may leave half a line, so the next call rewrites that whole file.
    """

    name = "the run's folder"
    can_recover = True

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lines: list[bytes] = []
        """Every line that `metrics.jsonl` should contain."""
        self._unwritten: dict[str, list[bytes]] = {}
        """The log files that are out of date on disk: each file's name, and all its lines."""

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
            frames = int(metrics["frames"])
            if plan.evaluation.video and (path := video_path(self._folder.parent, frames)).exists():
                self.video(path, frames)
            self.metrics(metrics)

    def video(self, path: Path, frames: int | None = None) -> None:
        """Logs the GIF as an image, which TensorBoard plays. `add_video` would need moviepy."""
        from tensorboard.compat.proto.summary_pb2 import Summary  # type: ignore[import-untyped]

        image = Summary.Image(encoded_image_string=path.read_bytes())
        summary = Summary(value=[Summary.Value(tag="eval/video", image=image)])
        self._writer.file_writer.add_summary(summary, frames)

    def metrics(self, metrics: Metrics) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, int(metrics["frames"]))

    def close(self, *, failed: bool) -> None:
        if self._writer:
            self._writer.close()
