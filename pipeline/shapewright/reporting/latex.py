"""The main scores as a LaTeX table."""

from collections.abc import Iterable, Mapping, Sequence

from pylatexenc.latexencode import unicode_to_latex

from shapewright.reporting.statistics import Estimate
from shapewright.reporting.summary import Comparison, TaskScores
from shapewright.reporting.text import plain, rounded

_ESCAPES = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "#$%&_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*"},  # after a row's end they would be its options
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r'\texttt{"}',
        "`": "{}`",  # after `!` or `?` it would make one sign with that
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
    methods = list(dict.fromkeys(r.config.method for task in tasks for r in task.final.results))
    actions = [
        plain(
            f"% Evaluation actions of {result.config.method} in {task.final.env}: {result.actions}"
        )
        for task in tasks
        for result in task.final.results
        if result.actions
    ]
    lines = [_HEAD, *actions, rf"\begin{{tabular}}{{ll{'c' * len(methods)}}}", r"\toprule"]
    lines += [_line(map(_escaped, ["task", "score", *methods])), r"\midrule"]
    for task in tasks:
        measure, sign = task.final, -1 if task.is_lower_better else 1
        scores = {each.config.method: each.score for each in measure.results if each.score}
        heads = (measure.env, names.get(measure.metric, measure.metric))
        lines += _rows(heads, [scores.get(method) for method in methods], sign)
    if comparison:
        scores = dict(
            zip((each.method for each in comparison.methods), comparison.iqm, strict=True)
        )
        heads = ("all tasks", "normalised")
        lines += [r"\midrule", *_rows(heads, [scores.get(method) for method in methods], 1)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _rows(heads: Sequence[str], scores: Sequence[Estimate | None], sign: int) -> list[str]:
    found = [each.iqm for each in scores if each]
    largest, best = (
        10 * max(map(abs, found), default=0),
        max(found, key=lambda x: sign * x, default=0),
    )

    def number(value: float) -> str:
        return rounded(value, largest).replace(",", "{,}").replace("e", r"\mathrm{e}")

    def mean(score: Estimate) -> str:
        is_best = score.iqm == best and len(found) > 1
        return rf"$\mathbf{{{number(score.iqm)}}}$" if is_best else f"${number(score.iqm)}$"

    intervals = [
        ""
        if not each or each.low is None or each.high is None
        else rf"{{\scriptsize $[{number(each.low)}, {number(each.high)}]$}}"
        for each in scores
    ]
    means = _line([*map(_escaped, heads), *(mean(each) if each else "--" for each in scores)])
    return [means, _line(["", "", *intervals])] if any(intervals) else [means]


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escaped(text: str) -> str:
    escaped = plain(text).translate(_ESCAPES).replace("--", "-{}-")
    return str(unicode_to_latex(escaped, non_ascii_only=True, unknown_char_warning=False))
