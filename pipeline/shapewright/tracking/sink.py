"""The interface of a log, and the guard that keeps a failing log from stopping a run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import LOGGING_FAILED
from shapewright.plan import Plan

Metrics = Mapping[str, float]


@dataclass(frozen=True)
class Comparison:
    """One line of the trace. `observed` is None where the tensor was missing."""

    stage: str
    key: str
    axes: tuple[str, ...]
    predicted: tuple[int, ...]
    observed: tuple[int, ...] | None
    predicted_dtype: str
    observed_dtype: str | None
    ok: bool


class Sink:
    """A log, which is told what happens in a run. A subclass overrides what it cares for."""

    name = "a log"
    can_recover = False
    """Whether it is still told what happens after it has failed."""

    def open(self, plan: Plan, history: Sequence[Metrics] = ()) -> None:
        """The run is about to be built. A resumed one has the iterations of its checkpoint."""

    def trace(self, comparisons: Sequence[Comparison]) -> None:
        """The whole trace so far: once after the first update, and again after a mismatch."""

    def metrics(self, metrics: Metrics) -> None:
        """An iteration has ended."""

    def note(self, text: str) -> None:
        """The run has made a choice that its user should know of."""

    def video(self, path: Path) -> None:
        """An episode has been filmed, as a GIF."""

    def close(self, *, failed: bool) -> None:
        """The run has ended."""


class Tracker(Sink):
    """A sink that tells several others. One that fails is reported once.

    Unless it can recover, it is then `broken`, and only closed.
    """

    def __init__(self, sinks: Iterable[Sink], warn: Warn) -> None:
        self._sinks = list(sinks)
        self._warn = warn
        self._reported: list[Sink] = []
        self.broken: list[Sink] = []

    def open(self, plan: Plan, history: Sequence[Metrics] = ()) -> None:
        self._tell(lambda sink: sink.open(plan, history))

    def trace(self, comparisons: Sequence[Comparison]) -> None:
        self._tell(lambda sink: sink.trace(comparisons))

    def metrics(self, metrics: Metrics) -> None:
        self._tell(lambda sink: sink.metrics(metrics))

    def note(self, text: str) -> None:
        self._tell(lambda sink: sink.note(text))

    def video(self, path: Path) -> None:
        self._tell(lambda sink: sink.video(path))

    def close(self, *, failed: bool) -> None:
        self._tell(lambda sink: sink.close(failed=failed), even_broken=True)

    def _tell(self, news: Callable[[Sink], None], *, even_broken: bool = False) -> None:
        for sink in self._sinks:
            if sink in self.broken and not even_broken:
                continue
            try:
                news(sink)
            except Exception as error:
                self._note_failure(sink, error)

    def _note_failure(self, sink: Sink, error: Exception) -> None:
        if not sink.can_recover and sink not in self.broken:
            self.broken.append(sink)
        if sink not in self._reported:
            self._reported.append(sink)
            sequel = "will be tried again" if sink.can_recover else "the run goes on without it"
            message = f"logging to {sink.name} failed, and {sequel}"
            self._warn(LOGGING_FAILED(message, notes=[f"{type(error).__name__}: {error}"]))
