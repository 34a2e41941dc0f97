"""Writes the scores, the curves and the comparison across tasks as CSV and LaTeX tables."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from io import StringIO
from math import floor, log10

from pylatexenc.latexencode import unicode_to_latex

from shapewright.reporting.comparison import THRESHOLDS, Comparison, TaskScores, methods_of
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
    "% Needs the package booktabs. The best mean of a row is bold.\n"
    "% A cell is the interquartile mean over the seeds, above its 95% bootstrap interval.\n"
    "% With up to four seeds that is their range, which covers less than 95%."
)


def as_csv(measures: Sequence[Measure], configs: Sequence[Config]) -> str:
    """Returns `scores.csv`: a row per config and metric, or one row if a config has no metric."""
    keys = list(dict.fromkeys(key for config in configs for key in config.settings))
    rows: list[Sequence[object]] = [["config", *keys, *_COLUMNS]]
    for config in configs:
        named = [config.label, *(config.settings.get(key) for key in keys)]
        results = [(m, r) for m in measures for r in m.results if r.config is config]
        for measure, result in results:
            score = [*(result.score or [None] * 3), len(result.finals), config.left_out]
            rows.append([*named, measure.task, measure.metric, *score, result.note, result.actions])
        if not results:
            rows.append([*named, *[None] * 5, 0, config.left_out, config.why_unscored, None])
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
    tasks: Sequence[TaskScores], comparison: Comparison | None, names: Mapping[str, str]
) -> str:
    """Returns a `tabular` with a row for each task, and a column for each method."""
    methods = list(methods_of(tasks))
    comments, rows = [_HEAD], []
    for task in tasks:
        measure, scores = task.final, {}
        for result in measure.results:
            scores[result.config.method] = result.score
            if result.actions:
                subject = f"{result.config.method} in {measure.task}"
                comments.append(plain(f"% Evaluation actions of {subject}: {result.actions}"))
        heads = (measure.task, names.get(measure.metric, measure.metric))
        rows += _rows(heads, list(map(scores.get, methods)), min if task.is_lower_better else max)
    if comparison:
        iqm = dict(zip((c.method for c in comparison.methods), comparison.iqm, strict=True))
        rows += [r"\midrule", *_rows(("all tasks", "normalised"), list(map(iqm.get, methods)), max)]
    lines = [*comments, rf"\begin{{tabular}}{{ll{'c' * len(methods)}}}", r"\toprule"]
    lines += [_line(map(_escaped, ["task", "score", *methods])), r"\midrule"]
    return "\n".join([*lines, *rows, r"\bottomrule", r"\end{tabular}", ""])


def _rows(
    heads: Sequence[str], scores: Sequence[Estimate | None], best: Callable[[list[float]], float]
) -> list[str]:
    """Returns a task's LaTeX rows: interquartile means, the best in bold, then any intervals."""
    values = [score.iqm for score in scores if score]
    largest = 10 * max(map(abs, values), default=0)

    def number(value: float) -> str:
        return rounded(value, largest).replace(",", "{,}").replace("e", r"\mathrm{e}")

    def mean(score: Estimate) -> str:
        is_best = score.iqm == best(values) and len(values) > 1
        return rf"$\mathbf{{{number(score.iqm)}}}$" if is_best else f"${number(score.iqm)}$"

    def interval(score: Estimate | None) -> str:
        if not score or score.low is None or score.high is None:
            return ""
        return rf"{{\scriptsize $[{number(score.low)}, {number(score.high)}]$}}"

    means = _line([*map(_escaped, heads), *(mean(score) if score else "--" for score in scores)])
    intervals = list(map(interval, scores))
    return [means, _line(["", "", *intervals])] if any(intervals) else [means]


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escaped(text: str) -> str:
    escaped = plain(text).translate(_ESCAPES).replace("--", "-{}-")
    return str(unicode_to_latex(escaped, non_ascii_only=True, unknown_char_warning=False))
