"""The `Sink` interface for logs, the `Tracker` that feeds sinks, and the sinks that write files."""

import json
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partialmethod
from pathlib import Path
from typing import Any

from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import LOGGING_FAILED
from shapewright.outputs import atomic_write
from shapewright.plan import Plan
from shapewright.tracking.run_files import METRICS, PLAN, TRACE
from shapewright.tracking.scores import Metrics

_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.5, 2.0)
"""The seconds to wait between attempts to write the logs that are still unwritten at the end."""
_SUFFIX = ".shapewright"


@dataclass(frozen=True)
class Comparison:
    """One tensor's predicted and observed shape and dtype. `observed` is None if it was absent."""

    stage: str
    key: str
    axes: tuple[str, ...]
    predicted: tuple[int, ...]
    observed: tuple[int, ...] | None
    predicted_dtype: str
    observed_dtype: str | None
    ok: bool


class Sink:
    """A log that receives a run's events. A subclass overrides the methods that it needs."""

    name = "a log"
    can_recover = False
    """Whether the sink keeps receiving events after one of its methods has raised."""

    def open(self, plan: Plan, history: Sequence[Metrics] = ()) -> None:
        """Starts the log. For a resumed run, `history` holds the metrics up to the checkpoint."""

    def trace(self, comparisons: Sequence[Comparison]) -> None:
        """Logs all tensors' predicted and real shapes, after the first update or on a mismatch."""

    def metrics(self, metrics: Metrics) -> None:
        """Logs the metrics of one iteration."""

    def note(self, text: str) -> None:
        """Logs a message to the user, such as "Training on a compiled twin of ..."."""

    def video(self, path: Path) -> None:
        """Logs a GIF of one episode."""

    def close(self, *, failed: bool) -> None:
        """Ends the log."""


class Tracker(Sink):
    """Forwards events to several sinks, and warns once about each sink that fails.

    A failed sink that cannot recover is added to `broken`, and then receives only `close`.
    """

    def __init__(self, sinks: Iterable[Sink], warn: Warn) -> None:
        self._sinks = list(sinks)
        self._warn = warn
        self._reported: list[Sink] = []
        self.broken: list[Sink] = []

    def _forward(self, event: str, *args: object, **kwargs: object) -> None:
        for sink in self._sinks:
            if sink in self.broken and event != "close":
                continue
            try:
                getattr(sink, event)(*args, **kwargs)
            except Exception as error:
                if not sink.can_recover and sink not in self.broken:
                    self.broken.append(sink)
                if sink in self._reported:
                    continue
                self._reported.append(sink)
                then = "will be tried again" if sink.can_recover else "the run goes on without it"
                message = f"logging to {sink.name} failed, and {then}"
                self._warn(LOGGING_FAILED(message, notes=[f"{type(error).__name__}: {error}"]))

    open = partialmethod(_forward, "open")
    trace = partialmethod(_forward, "trace")
    metrics = partialmethod(_forward, "metrics")
    note = partialmethod(_forward, "note")
    video = partialmethod(_forward, "video")
    close = partialmethod(_forward, "close")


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
        """By file name, the lines of each file that still has to be written to disk."""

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
