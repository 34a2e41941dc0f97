"""The scores, the curves and the comparison across tasks as CSV."""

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
    """A row for each config and metric, and one for a config that logged nothing."""
    keys = list(dict.fromkeys(key for config in configs for key in config.settings))
    rows: list[Sequence[object]] = [["config", *keys, *_COLUMNS]]
    for config in configs:
        named = [config.label, *(config.settings.get(key) for key in keys)]
        left_out = len(config.runs) - len(config.finished)
        found = [(m, r) for m in measures for r in m.results if r.config is config]
        for measure, result in found:
            figures = [*(result.score or [None] * 3), len(result.finals), left_out]
            rows.append(
                [*named, measure.env, measure.metric, *figures, result.note, result.actions]
            )
        if not found:
            rows.append([*named, *[None] * 5, 0, left_out, unscored(config), None])
    return csv_text(rows)


def curves_csv(measures: Sequence[Measure]) -> str:
    """A row for each point that is drawn of a mean curve."""
    head = ("config", "method", "environment", "metric", "unit", "step", "iqm", "low", "high")
    rows = (
        (r.config.label, r.config.method, m.env, m.metric, m.unit, step, *point)
        for m in measures
        for r in m.results
        for step, point in r.curve.items()
    )
    return csv_text([head, *rows])


def comparison_csv(found: Comparison) -> str:
    rows: list[Sequence[object]] = [("figure", "method", "against", "value", "low", "high")]
    for config, iqm, shares in zip(found.methods, found.iqm, found.profiles, strict=True):
        rows.append(("iqm", config.method, None, *iqm))
        rows += [
            ("profile", config.method, float(t), *s)
            for t, s in zip(THRESHOLDS, shares, strict=True)
        ]
    rows += [("improvement", a.method, b.method, *chance) for a, b, chance in found.improvements]
    return csv_text(rows)


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    text = StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def unscored(config: Config) -> str:
    """Why a config appears in no measure."""
    return "no metric was logged" if config.finished else "no run finished"


def _cell(value: object) -> str:
    """An apostrophe keeps a spreadsheet from taking text for a formula."""
    if value is None:
        return ""
    text = f"{value:.10g}" if isinstance(value, float) else plain(str(value))
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)
