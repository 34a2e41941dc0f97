"""What the terminal shows of a run: a short shape table, progress, and a summary."""

import re
from collections.abc import Sequence

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from shapewright.cli.output import (
    added_metrics,
    against_fixed,
    aligned,
    console,
    cut_episodes,
    team_returns,
    way_of_acting,
)
from shapewright.cli.plan_table import shape_of
from shapewright.diagnostics.wording import counted
from shapewright.plan import Plan
from shapewright.runs.result import Result
from shapewright.shapes.keys import NEXT, group_of, is_observation, under
from shapewright.tracking import Comparison, Metrics, Sink
from shapewright.tracking.scores import LAST

_FIGURES = re.compile(r"^((eval|held_out)/)?[^/]+/(return|win_rate|accuracy|action_error)$")


class TerminalProgress(Sink):
    """A sink that prints a run's shapes and progress."""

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

    def open(self, plan: Plan, history: Sequence[Metrics] = ()) -> None:
        self._plan = plan.per_process()
        if history:
            self._console.print(f"Going on after {history[-1]['frames']:,} frames.")
        self._task = self._progress.add_task("starting", total=plan.total_frames)
        self._progress.start()

    def note(self, text: str) -> None:
        self._console.print(Text(text))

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
        self._returns |= {name: value for name, value in metrics.items() if _FIGURES.search(name)}
        parts = [f"{metrics['frames']:,}/{self._plan.total_frames:,} frames"]
        if data := self._plan.dataset:
            parts = [f"{metrics['updates']:,}/{self._plan.iterations * data.updates:,} updates"]
        parts += [f"{name} {value:.2f}" for name, value in self._returns.items()]
        parts += [f"{metrics['collect/fps']:,.0f} frames/s"] if "collect/fps" in metrics else []
        self._progress.update(self._task, completed=metrics["frames"], description="  ".join(parts))
        if self._progress.disable:
            self._console.print("  ".join(parts))

    def close(self, *, failed: bool) -> None:
        if not self._progress.disable:
            self._progress.stop()


def show_summary(result: Result) -> None:
    if result.rank:
        return
    last = result.metrics[-1]
    work = f"{last['frames']:,} frames"
    if result.plan.dataset:
        steps, episodes = (int(last[f"dataset/{name}"]) for name in ("steps", "episodes"))
        data = f"{counted(steps, 'step')} of {counted(episodes, 'episode')}"
        if held_out := int(last["dataset/held_out_steps"]):
            data += f", less {held_out:,} held out,"
        work = f"{counted(int(last['updates']), 'update')} on {data}"
    lines = [f"\nTrained for {work} in {last['seconds']:.0f} s."]
    count = len(result.metrics[-LAST:])
    lately = f"the last {count} iterations" if count > 1 else "the last iteration"
    for group in result.plan.groups:
        name = f"{group}/return"
        if (score := result.final(name)) is not None:
            lines.append(f"  {name}: {score:.2f} over {lately}")
        elif not result.plan.dataset:
            lines.append(f"  {name}: no episode ended in {lately}")
        if (score := last.get(f"eval/{name}")) is not None:
            over = counted(result.plan.evaluation.episodes, "episode")
            lines.append(f"  eval/{name}: {score:.2f} over {over}")
    lines += way_of_acting(result.plan, last)
    for prefix in ("", "eval/"):
        lines += team_returns(result.plan, result.final, prefix)
        lines += against_fixed(result.plan, result.final, prefix)
    lines += [
        f"  {name}: {value:.3f}" for name, value in last.items() if name.startswith("held_out/")
    ]
    for name in (
        each for prefix in ("", "eval/") for each in added_metrics(result.plan, last, prefix)
    ):
        lines.append(f"  {name}: {result.final(name):.3g}")
    lines += cut_episodes(last)
    lines.append(f"  results: {result.folder}")
    lines += [f"  W&B: {result.wandb}"] if result.wandb else []
    console().print("\n".join(lines))
