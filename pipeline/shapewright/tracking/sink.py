"""The `Sink` interface for logs, and the `Tracker` that feeds several sinks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import LOGGING_FAILED
from shapewright.plan import Plan
from shapewright.tracking.scores import Metrics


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

    def video(self, path: Path, frames: int | None = None) -> None:
        """Logs a GIF of one episode. In training, the metrics of those `frames` follow it."""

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

    def open(self, plan: Plan, history: Sequence[Metrics] = ()) -> None:
        self._forward(lambda sink: sink.open(plan, history))

    def trace(self, comparisons: Sequence[Comparison]) -> None:
        self._forward(lambda sink: sink.trace(comparisons))

    def metrics(self, metrics: Metrics) -> None:
        self._forward(lambda sink: sink.metrics(metrics))

    def note(self, text: str) -> None:
        self._forward(lambda sink: sink.note(text))

    def video(self, path: Path, frames: int | None = None) -> None:
        self._forward(lambda sink: sink.video(path, frames))

    def close(self, *, failed: bool) -> None:
        self._forward(lambda sink: sink.close(failed=failed), even_if_broken=True)

    def _forward(self, send: Callable[[Sink], None], *, even_if_broken: bool = False) -> None:
        for sink in self._sinks:
            if sink in self.broken and not even_if_broken:
                continue
            try:
                send(sink)
            except Exception as error:
                if not sink.can_recover and sink not in self.broken:
                    self.broken.append(sink)
                if sink in self._reported:
                    continue
                self._reported.append(sink)
                then = "will be tried again" if sink.can_recover else "the run goes on without it"
                message = f"logging to {sink.name} failed, and {then}"
                self._warn(LOGGING_FAILED(message, notes=[f"{type(error).__name__}: {error}"]))
