"""Shows a run's shapes and progress in the terminal."""

import re
from collections.abc import Sequence

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from shapewright.cli.output import aligned, console
from shapewright.cli.plan_table import shape_of
from shapewright.diagnostics.wording import counted
from shapewright.plan import Plan
from shapewright.shapes.keys import NEXT, group_of, is_observation, under
from shapewright.tracking import Comparison, Metrics, Sink

_SHOWN_METRICS = re.compile(r"^((eval|held_out)/)?[^/]+/(return|win_rate|accuracy|action_error)$")


class TerminalProgress(Sink):
    """A sink that prints a run's shapes and progress."""

    name = "the terminal"

    def __init__(self) -> None:
        self._console = console()
        self._latest: dict[str, float] = {}
        self._has_shown_table = False
        self._progress = Progress(
            BarColumn(bar_width=24),
            TextColumn("{task.description}", markup=False),
            TimeRemainingColumn(),
            console=self._console,
            disable=not self._console.is_terminal,
        )

    def open(self, plan: Plan, history: Sequence[Metrics] = ()) -> None:
        self._plan = plan.per_process()
        if history:
            self._console.print(f"Resuming after {history[-1]['frames']:,} frames.")
        self._task = self._progress.add_task("starting", total=plan.total_frames)
        self._progress.start()

    def note(self, text: str) -> None:
        self._console.print(Text(text))

    def trace(self, comparisons: Sequence[Comparison]) -> None:
        """Prints each group's first observation at each stage, and every mismatch."""
        wrong = [row for row in comparisons if not row.ok]
        if self._has_shown_table and not wrong:
            return
        self._has_shown_table = True
        table: list[list[str | Text]] = [["stage", "key", "predicted", "observed", ""]]
        shown: set[tuple[str, str | None]] = set()
        for row in comparisons:
            place = (row.stage, group_of(row.key))
            is_first = place[1] and place not in shown and not under(row.key, NEXT)
            if not row.ok or (is_first and (is_observation(row.key) or row.stage == "loss")):
                shown.add(place)
                observed = "missing" if row.observed is None else str(list(row.observed))
                if row.observed_dtype not in (None, row.predicted_dtype):
                    observed += f" {row.observed_dtype}"
                verdict = Text("ok", "green") if row.ok else Text("differs", "bold red")
                predicted = shape_of(self._plan.specs(row.stage)[row.key])
                table.append([row.stage, row.key, predicted, observed, verdict])
        self._console.print(*aligned(table), sep="\n")
        right = len(comparisons) - len(wrong)
        self._console.print(f"{right} of {counted(len(comparisons), 'tensor')} as predicted\n")

    def metrics(self, metrics: Metrics) -> None:
        self._latest |= {name: metrics[name] for name in filter(_SHOWN_METRICS.search, metrics)}
        parts = [f"{metrics['frames']:,}/{self._plan.total_frames:,} frames"]
        if data := self._plan.dataset:
            parts = [f"{metrics['updates']:,}/{self._plan.iterations * data.updates:,} updates"]
        parts += [f"{name} {value:.2f}" for name, value in self._latest.items()]
        if "collect/fps" in metrics:
            parts.append(f"{metrics['collect/fps']:,.0f} frames/s")
        self._progress.update(self._task, completed=metrics["frames"], description="  ".join(parts))
        if self._progress.disable:
            self._console.print("  ".join(parts))

    def close(self, *, failed: bool) -> None:
        if not self._progress.disable:
            self._progress.stop()
