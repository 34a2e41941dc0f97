"""Writes the scores, the curves and the comparison across tasks as CSV and LaTeX tables."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from io import StringIO
from math import floor, isclose, log10

from pylatexenc.latexencode import unicode_to_latex

from shapewright.plan import Goal
from shapewright.reporting.comparison import THRESHOLDS, Comparison, TaskScores
from shapewright.reporting.grouping import Config
from shapewright.reporting.measures import Measure
from shapewright.reporting.settings import plain
from shapewright.reporting.statistics import Estimate

_COLUMNS = ("environment", "metric", "iqm", "low", "high", "seeds", "left_out", "note", "actions")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# Where the list separator is `;`, a spreadsheet starts a cell after each one.
_FORMULA = re.compile(r'(?:^|(?<=;))(?=[\s"]*[=+\-@])')
_ESCAPES = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "#$%&_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*"},  # LaTeX reads these after `\\` as options
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r'\texttt{"}',
        "`": "{}`",  # avoids the ligatures with `!` and `?`
    }
)
_HEAD = (
    "% Needs the package booktabs. An entry is bold if its interval overlaps the best one's.\n"
    "% A cell is the interquartile mean over the seeds, above its 95% bootstrap interval.\n"
    "% (2/5) marks a cell in which only 2 of 5 runs have a score.\n"
    "% With up to four seeds that is their range, which covers less than 95%."
)


def as_csv(measures: Sequence[Measure], configs: Sequence[Config]) -> str:
    """Returns `scores.csv`: a row per config and metric, or one row if a config has no metric."""
    keys = dict.fromkeys(key for config in configs for key in config.settings if key != "method")
    rows: list[Sequence[object]] = [["config", *keys, *_COLUMNS, "method"]]
    for config in configs:
        named = [config.label, *(config.settings.get(key) for key in keys)]
        results = [(m, r) for m in measures for r in m.results if r.config is config]
        for measure, result in results:
            score = [*(result.score or [None] * 3), len(result.finals), config.left_out]
            notes = result.note, result.actions
            rows.append([*named, measure.task, measure.metric, *score, *notes, config.method])
        if not results:
            unscored = [*[None] * 5, 0, config.left_out, config.why_unscored, None]
            rows.append([*named, *unscored, config.method])
    return csv_text(rows)


def curves_csv(measures: Sequence[Measure]) -> str:
    """Returns `curves.csv`: a row for each plotted point of a mean curve."""
    head = ("config", "method", "environment", "metric", "unit", "step", "iqm", "low", "high")
    rows = (
        (r.config.label, r.config.method, m.task, m.metric, m.unit, step, *point)
        for m in measures
        for r in m.results
        for step, point in r.curve.items()
    )
    return csv_text([head, *rows])


def comparison_csv(summary: Comparison) -> str:
    rows: list[Sequence[object]] = [("figure", "method", "against", "value", "low", "high")]
    for config, iqm, shares in zip(summary.methods, summary.iqm, summary.profiles, strict=True):
        rows.append(("iqm", config.method, None, *iqm))
        for threshold, share in zip(THRESHOLDS, shares, strict=True):
            rows.append(("profile", config.method, float(threshold), *share))
    rows += [("improvement", a.method, b.method, *chance) for a, b, chance in summary.improvements]
    return csv_text(rows)


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    text = StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def rounded(value: float, largest: float) -> str:
    """Formats `value` with as many decimals as show the column's `largest` value to four digits."""
    if not 1e-3 <= largest < 1e9 or 0 < abs(value) < largest / 1e3:
        return f"{value:.3g}"
    return f"{value:,.{max(0, 3 - floor(log10(largest)))}f}"


def _cell(value: object) -> str:
    """Formats a cell. A leading apostrophe stops a spreadsheet from running text as a formula."""
    if value is None:
        return ""
    text = f"{value:.10g}" if isinstance(value, float) else plain(str(value))
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)


def as_latex(
    configs: Sequence[Config],
    tables: Sequence[Sequence[TaskScores]],
    comparison: Comparison | None,
    names: Mapping[str, str],
) -> str:
    """Returns a `tabular` with a row for each task, and a column for each method.

    `tables` has each metric's rows. The first metric is the score, which `comparison` sums up.
    """
    scored = {task.final.task for tasks in tables for task in tasks}
    shown = [config for config in configs if config.task in scored]
    methods = {config.method: config for config in sorted(shown, key=lambda c: c.method_number)}
    comments, rows = [_HEAD], []
    for index, tasks in enumerate(tables):
        rows.append(r"\midrule")
        for task in tasks:
            measure, scores = task.final, {}
            failed = (c for c in shown if c.task == measure.task and not c.finished)
            marks = {config.method: f"^{{(0/{len(config.runs)})}}" for config in failed}
            for result in measure.results:
                scores[result.config.method] = result.score
                if (runs := len(result.config.runs)) > len(result.finals):
                    marks[result.config.method] = f"^{{({len(result.finals)}/{runs})}}"
                if result.actions and not index:
                    subject = f"{result.config.method_title} in {measure.task_title}"
                    comments.append(plain(f"% Evaluation actions of {subject}: {result.actions}"))
            heads = measure.task_title, measure.title(names)
            rows += _rows(
                heads,
                list(map(scores.get, methods)),
                task.goal,
                [marks.get(m, "") for m in methods],
            )
        if comparison and not index:
            iqm = dict(zip((c.method for c in comparison.methods), comparison.iqm, strict=True))
            rows += [
                r"\midrule",
                *_rows(
                    ("all tasks", "normalised"),
                    list(map(iqm.get, methods)),
                    "max",
                    [""] * len(methods),
                ),
            ]
    lines = [*comments, rf"\begin{{tabular}}{{ll{'c' * len(methods)}}}", r"\toprule"]
    lines.append(
        _line(map(_escaped, ["task", "score", *(c.method_title for c in methods.values())]))
    )
    return "\n".join([*lines, *rows, r"\bottomrule", r"\end{tabular}", ""])


def _rows(
    heads: Sequence[str], scores: Sequence[Estimate | None], goal: Goal | None, marks: Sequence[str]
) -> list[str]:
    """Returns a task's LaTeX rows: the interquartile means with their marks, then any intervals."""
    known = [score for score in scores if score]
    number = _formatter(known)
    best = (min if goal == "min" else max)(known, key=lambda score: score.iqm, default=None)

    def mean(score: Estimate, mark: str) -> str:
        is_bold = goal and best and len(known) > 1 and _overlap(score, best)
        return (
            rf"$\mathbf{{{number(score.iqm)}}}{mark}$"
            if is_bold
            else f"${number(score.iqm)}{mark}$"
        )

    def interval(score: Estimate | None) -> str:
        if not score or score.low is None or score.high is None:
            return ""
        return rf"{{\scriptsize $[{number(score.low)}, {number(score.high)}]$}}"

    means = _line(
        [
            *map(_escaped, heads),
            *(
                mean(s, mark) if s else "--" + (mark and f"${mark}$")
                for s, mark in zip(scores, marks, strict=True)
            ),
        ]
    )
    intervals = list(map(interval, scores))
    return [means, _line(["", "", *intervals])] if any(intervals) else [means]


def _bounds(score: Estimate) -> tuple[float, float]:
    return (
        (score.iqm, score.iqm)
        if score.low is None or score.high is None
        else (score.low, score.high)
    )


def _overlap(first: Estimate, second: Estimate) -> bool:
    lows, highs = zip(_bounds(first), _bounds(second), strict=True)
    return bool(max(lows) <= min(highs) or isclose(max(lows), min(highs)))


def _formatter(scores: Sequence[Estimate]) -> Callable[[float], str]:
    """Returns a row's number format: three digits, or up to six where they would all look alike."""
    ends = [end for score in scores for end in _bounds(score)] or [0]
    largest = max((abs(score.iqm) for score in scores), default=0) or max(map(abs, ends))
    power = floor(log10(largest)) if largest else 0
    spread = max(ends) - min(ends)
    needed = -floor(log10(spread / 2)) if spread > 1e-6 * largest else 0
    if -4 < power < 7:
        sizes = [abs(score.iqm) for score in scores if abs(score.iqm) >= largest / 1e3]
        for_smallest = 1 - floor(log10(min(sizes))) if any(sizes) else 0
        decimals = max(0, 2 - power, for_smallest, min(needed, 5 - power))
        return lambda value: f"{value:z,.{decimals}f}".replace(",", "{,}")
    return lambda value: rf"{value / 10**power:z.2f}{{\times}}10^{{{power}}}"


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escaped(text: str) -> str:
    escaped = plain(text).translate(_ESCAPES).replace("--", "-{}-")
    return str(unicode_to_latex(escaped, non_ascii_only=True, unknown_char_warning=False))
