"""What the terminal shows of a run: a short shape table, progress, and a summary."""

from collections.abc import Sequence
from statistics import fmean

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from shapewright.api import Result
from shapewright.cli.lesson import shape_of
from shapewright.cli.output import aligned, console, counted
from shapewright.plan import Plan
from shapewright.shapes.keys import NEXT, group_of, is_observation, under
from shapewright.tracking import Comparison, Metrics, Sink

_LAST = 10
"""The summary's return is the mean over this many iterations."""


class Watcher(Sink):
    name = "the terminal"

    def __init__(self) -> None:
        self._console = console()
        self._returns: dict[str, float] = {}
        self._has_shown_table = False
        self._progress = Progress(
            BarColumn(bar_width=24),
            TextColumn("{task.description}", markup=False),
            TimeRemainingColumn(),
            console=self._console,
            disable=not self._console.is_terminal,
        )

    def open(self, plan: Plan) -> None:
        self._plan = plan
        self._task = self._progress.add_task("starting", total=plan.total_frames)
        self._progress.start()

    def trace(self, comparisons: Sequence[Comparison]) -> None:
        """Each group's first observation through the stages, and whatever differs."""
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
        self._returns |= {
            name: value for name, value in metrics.items() if name.endswith("/return")
        }
        parts = [f"{metrics['frames']:,}/{self._plan.total_frames:,} frames"]
        parts += [f"{name} {value:.2f}" for name, value in self._returns.items()]
        parts += [f"{metrics['collect/fps']:,.0f} frames/s"]
        self._progress.update(self._task, completed=metrics["frames"], description="  ".join(parts))
        if self._progress.disable:
            self._console.print("  ".join(parts))

    def close(self, *, failed: bool) -> None:
        if not self._progress.disable:
            self._progress.stop()


def show_summary(result: Result) -> None:
    last = result.metrics[-1]
    lines = [f"\nTrained for {last['frames']:,} frames in {last['seconds']:.0f} s."]
    recent = result.metrics[-_LAST:]
    for group in result.plan.learning:
        name = f"{group}/return"
        scores = [each[name] for each in recent if name in each]
        over = f"the last {counted(len(recent), 'iteration')}"
        lines.append(
            f"  {name}: "
            + (f"{fmean(scores):.2f} over {over}" if scores else f"no episode ended in {over}")
        )
        if (score := last.get(f"eval/{name}")) is not None:
            episodes = counted(result.plan.evaluation.episodes, "episode")
            lines.append(f"  eval/{name}: {score:.2f} over {episodes}")
    lines.append(f"  results: {result.folder}")
    lines += [f"  W&B: {result.wandb}"] if result.wandb else []
    console().print("\n".join(lines))
