"""The `Sink` interface for logs, and the `Tracker` that keeps a failing log from stopping a run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import LOGGING_FAILED
from shapewright.plan import Plan

Metrics = Mapping[str, float]


@dataclass(frozen=True)
class Comparison:
    """A predicted tensor and the observed tensor, whose fields are None if it was missing."""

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
        """Logs the whole shape trace, after the first update and again after any mismatch."""

    def metrics(self, metrics: Metrics) -> None:
        """Logs the metrics of one iteration."""

    def note(self, text: str) -> None:
        """Logs a choice that the run made and that the user should know about."""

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

    def open(self, plan: Plan, history: Sequence[Metrics] = ()) -> None:
        self._forward(lambda sink: sink.open(plan, history))

    def trace(self, comparisons: Sequence[Comparison]) -> None:
        self._forward(lambda sink: sink.trace(comparisons))

    def metrics(self, metrics: Metrics) -> None:
        self._forward(lambda sink: sink.metrics(metrics))

    def note(self, text: str) -> None:
        self._forward(lambda sink: sink.note(text))

    def video(self, path: Path) -> None:
        self._forward(lambda sink: sink.video(path))

    def close(self, *, failed: bool) -> None:
        self._forward(lambda sink: sink.close(failed=failed), even_broken=True)

    def _forward(self, event: Callable[[Sink], None], *, even_broken: bool = False) -> None:
        for sink in self._sinks:
            if sink in self.broken and not even_broken:
                continue
            try:
                event(sink)
            except Exception as error:
                if not sink.can_recover and sink not in self.broken:
                    self.broken.append(sink)
                if sink in self._reported:
                    continue
                self._reported.append(sink)
                then = "will be tried again" if sink.can_recover else "the run goes on without it"
                message = f"logging to {sink.name} failed, and {then}"
                self._warn(LOGGING_FAILED(message, notes=[f"{type(error).__name__}: {error}"]))
