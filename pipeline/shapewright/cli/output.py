"""Prints diagnostics and counts to the terminal."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from rich.console import Console
from rich.text import Text

from shapewright.diagnostics import Diagnostic
from shapewright.diagnostics.render import as_text, printable
from shapewright.diagnostics.wording import counted
from shapewright.plan import Plan
from shapewright.tracking.scores import FIXED, RATES, RETURN_WHEN, SAMPLED, TEAM_RETURN


def console(*, stderr: bool = False) -> Console:
    """It reads no markup in what it prints, and leaves long lines whole."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def aligned(rows: Sequence[Sequence[str | Text]], indent: str = "") -> list[Text]:
    """The lines of a table. Unlike rich's, it never folds a shape over two lines."""
    cells = [[Text(printable(c)) if isinstance(c, str) else c for c in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    lines = [Text(indent) for _ in cells]
    for line, row in zip(lines, cells, strict=True):
        for cell, width in zip(row, widths, strict=True):
            line.append_text(cell).append(" " * (width - cell.cell_len + 2))
        line.rstrip()
    return lines


def show_diagnostics(diagnostics: Iterable[Diagnostic], *, stderr: bool) -> None:
    for diagnostic in diagnostics:
        console(stderr=stderr).print(as_text(diagnostic), end="\n\n")


def warn(diagnostic: Diagnostic) -> None:
    show_diagnostics([diagnostic], stderr=True)


def added_metrics(plan: Plan, metrics: Mapping[str, float], prefix: str) -> list[str]:
    """Returns the names of those of `env.metrics` that have been logged under a prefix."""
    infos = plan.env.metrics if plan.env else {}
    names = (f"{prefix}{group}/{name}" for group in plan.groups for name in infos)
    return [name for name in names if name in metrics]


def way_of_acting(plan: Plan, metrics: Mapping[str, float]) -> list[str]:
    """Returns a summary's line on whether an evaluation's actions were sampled or greedy."""
    if SAMPLED not in metrics:
        return []
    is_sampled, words = bool(metrics[SAMPLED]), {True: "sampled", False: "greedy"}
    names = {group: f"eval/{group}/{RETURN_WHEN[not is_sampled]}" for group in plan.groups}
    others = [f"{metrics[name]:.2f} for {g}" for g, name in names.items() if name in metrics]
    line = f"  evaluated with {words[is_sampled]} actions"
    return [f"{line}; {words[not is_sampled]} ones earn {', '.join(others)}" if others else line]


def team_returns(plan: Plan, figure: Callable[[str], float | None], prefix: str) -> list[str]:
    """Returns a summary's lines on the teams' returns, where deaths set them apart."""
    lines = []
    for group in plan.groups:
        value, mean = (figure(f"{prefix}{group}/{name}") for name in (TEAM_RETURN, "return"))
        if value is not None and mean is not None and f"{value:.2f}" != f"{mean:.2f}":
            lines.append(f"  {prefix}{group}/{TEAM_RETURN}: {value:.2f}")
    return lines


def against_fixed(plan: Plan, figure: Callable[[str], float | None], prefix: str) -> list[str]:
    """Returns a summary's lines on the fixed players in learners' groups, and on who has won."""
    lines = []
    for group in plan.learning:
        if (value := figure(name := f"{prefix}{group}/{FIXED}/return")) is not None:
            lines.append(f"  {name}: {value:.2f}")
        wins, draws, losses = (figure(f"{prefix}{group}/{name}") for name in RATES)
        if wins is not None:
            lines.append(
                f"  {prefix}{group}/win_rate: {wins:.1%}; {draws:.1%} drawn, {losses:.1%} lost"
            )
    return lines


def cut_episodes(metrics: Mapping[str, float]) -> list[str]:
    """Returns a line for a summary, if an evaluation's episodes did not all end."""
    count = int(metrics.get("eval/cut_episodes", 0))
    return [f"  {counted(count, 'episode')} cut short by `eval.max_steps`"] if count else []
