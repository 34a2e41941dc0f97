"""Shows a run in the terminal: its shapes, its progress, and a summary of its results."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from shapewright.cli.output import aligned, console
from shapewright.cli.plan_table import shape_of
from shapewright.diagnostics.render import printable
from shapewright.diagnostics.wording import counted
from shapewright.plan import Plan
from shapewright.runs.result import Result
from shapewright.shapes.keys import NEXT, group_of, is_observation, under
from shapewright.tracking import Comparison, Metrics, Sink
from shapewright.tracking.scores import FIXED, LAST, RATES, RETURN_WHEN, SAMPLED, TEAM_RETURN

_SHOWN_METRICS = re.compile(r"^((eval|held_out)/)?[^/]+/(return|win_rate|accuracy|action_error)$")
_TRAINING_TIMES = ("time/env", "time/policy", "time/buffer", "time/update")


class TerminalProgress(Sink):
    """A logger that prints a run's tensor shapes and a progress bar to the terminal."""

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
        self._frames = history[-1]["frames"] if history else 0
        if history:
            self._console.print(f"Resuming after {history[-1]['frames']:,} frames.")
        self._task = self._progress.add_task("starting", total=plan.total_frames)
        self._progress.start()

    def note(self, text: str) -> None:
        self._console.print(Text(text))

    def trace(self, comparisons: Sequence[Comparison]) -> None:
        """Prints predicted and real tensor shapes, for a few examples and for every mismatch."""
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
        seconds = sum(metrics[name] for name in metrics if name in _TRAINING_TIMES)
        if seconds and not self._plan.dataset:
            parts.append(f"{(metrics['frames'] - self._frames) / seconds:,.0f} frames/s")
        self._frames = metrics["frames"]
        self._progress.update(self._task, completed=metrics["frames"], description="  ".join(parts))
        if self._progress.disable:
            self._console.print("  ".join(parts))

    def close(self, *, failed: bool) -> None:
        if not self._progress.disable:
            self._progress.stop()


def show_summary(result: Result) -> None:
    if result.rank == 0:
        console().print("\n  ".join(_training_lines(result)))


def evaluation_lines(plan: Plan, metrics: Mapping[str, float]) -> Iterator[str]:
    """Yields an evaluation's extra lines to print, such as win rates and `env.metrics`."""
    yield from _sampling_line(plan, metrics)
    yield from _team_and_opponent_lines(plan, metrics.get, "eval/")
    for name in _env_metrics(plan, metrics, "eval/"):
        yield f"{name}: {metrics[name]:.3g}"
    yield from _task_lines(plan, metrics)
    yield from _cut_episodes_line(metrics)


def _training_lines(result: Result) -> Iterator[str]:
    plan, last = result.plan, result.metrics[-1]
    work = f"{last['frames']:,} frames"
    if plan.dataset:
        steps, episodes = (int(last[f"dataset/{name}"]) for name in ("steps", "episodes"))
        data = f"{counted(steps, 'step')} of {counted(episodes, 'episode')}"
        if held_out := int(last["dataset/held_out_steps"]):
            data += f", less {held_out:,} held out,"
        work = f"{counted(int(last['updates']), 'update')} on {data}"
    yield f"\nTrained for {work} in {last['seconds']:.0f} s."
    count = len(result.metrics[-LAST:])
    window = f"the last {count} iterations" if count > 1 else "the last iteration"
    for group in plan.groups:
        name = f"{group}/return"
        if (score := result.final(name)) is not None:
            yield f"{name}: {score:.2f} over {window}"
        elif not plan.dataset:
            yield f"{name}: no episode ended in {window}"
        if (score := last.get(f"eval/{name}")) is not None:
            yield f"eval/{name}: {score:.2f} over {counted(plan.evaluation.episodes, 'episode')}"
    yield from _sampling_line(plan, last)
    for prefix in ("", "eval/"):
        yield from _team_and_opponent_lines(plan, result.final, prefix)
    yield from (f"{name}: {last[name]:.3f}" for name in last if name.startswith("held_out/"))
    for name in [*_env_metrics(plan, last, ""), *_env_metrics(plan, last, "eval/")]:
        yield f"{name}: {result.final(name):.3g}"
    yield from _task_lines(plan, last)
    yield from _cut_episodes_line(last)
    for warning in result.warnings:
        yield printable(f"warning[{warning.code}]: {warning.message}; {warning.help}")
    yield f"results: {result.folder}"
    if result.wandb:
        yield f"W&B: {result.wandb}"


def _task_lines(plan: Plan, metrics: Mapping[str, float]) -> Iterator[str]:
    for task, group, name in product(plan.evaluation.tasks, plan.groups, ("return", "win_rate")):
        if (metric := f"eval/{task}/{group}/{name}") in metrics:
            yield f"{metric}: {metrics[metric]:.2f}"


def _env_metrics(plan: Plan, metrics: Mapping[str, float], prefix: str) -> list[str]:
    infos = plan.env.metrics if plan.env else {}
    names = (f"{prefix}{group}/{name}" for group in plan.groups for name in infos)
    return [name for name in names if name in metrics]


def _sampling_line(plan: Plan, metrics: Mapping[str, float]) -> Iterator[str]:
    if SAMPLED in metrics:
        used, other = ("sampled", "greedy") if metrics[SAMPLED] else ("greedy", "sampled")
        names = {g: f"eval/{g}/{RETURN_WHEN[not metrics[SAMPLED]]}" for g in plan.groups}
        returns = [f"{metrics[name]:.2f} for {g}" for g, name in names.items() if name in metrics]
        comparison = f"; {other} ones earn {', '.join(returns)}" if returns else ""
        yield f"evaluated with {used} actions{comparison}"


def _team_and_opponent_lines(
    plan: Plan, score: Callable[[str], float | None], prefix: str
) -> Iterator[str]:
    for group in plan.groups:
        team, mean = (score(f"{prefix}{group}/{name}") for name in (TEAM_RETURN, "return"))
        if team is not None and mean is not None and f"{team:.2f}" != f"{mean:.2f}":
            yield f"{prefix}{group}/{TEAM_RETURN}: {team:.2f}"
    for group in plan.learning:
        if (value := score(name := f"{prefix}{group}/{FIXED}/return")) is not None:
            yield f"{name}: {value:.2f}"
        wins, draws, losses = (score(f"{prefix}{group}/{name}") for name in RATES)
        if wins is not None:
            yield f"{prefix}{group}/win_rate: {wins:.1%}; {draws:.1%} drawn, {losses:.1%} lost"


def _cut_episodes_line(metrics: Mapping[str, float]) -> Iterator[str]:
    if count := int(metrics.get("eval/cut_episodes", 0)):
        yield f"{counted(count, 'episode')} cut short by `eval.max_steps`"
