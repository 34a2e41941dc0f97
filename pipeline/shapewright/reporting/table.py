"""Writes the scores, the curves and the comparison across tasks as CSV."""

import csv
import re
from collections.abc import Iterable, Sequence
from io import StringIO

from shapewright.reporting.grouping import Config
from shapewright.reporting.measures import Measure
from shapewright.reporting.summary import THRESHOLDS, Comparison
from shapewright.reporting.text import plain

_COLUMNS = ("environment", "metric", "iqm", "low", "high", "seeds", "left_out", "note", "actions")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# Where the list separator is `;`, a spreadsheet starts a cell after each one.
_FORMULA = re.compile(r'(?:^|(?<=;))(?=[\s"]*[=+\-@])')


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
            rows.append([*named, *[None] * 5, 0, config.left_out, unscored(config), None])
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


def unscored(config: Config) -> str:
    """Returns why a config has no score."""
    return "no metric was logged" if config.finished else "no run finished"


def _cell(value: object) -> str:
    """Formats a cell. A leading apostrophe stops a spreadsheet from running text as a formula."""
    if value is None:
        return ""
    text = f"{value:.10g}" if isinstance(value, float) else plain(str(value))
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)
