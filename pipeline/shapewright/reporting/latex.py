"""Writes the main scores as a LaTeX table."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from pylatexenc.latexencode import unicode_to_latex

from shapewright.reporting.statistics import Estimate
from shapewright.reporting.summary import Comparison, TaskScores, methods_of
from shapewright.reporting.text import plain, rounded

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
    """Returns a row of means, with the best in bold, and a row of intervals if there are any."""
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
