"""Plots the learning curves and the comparison across tasks, at the sizes that papers use."""

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from io import BytesIO
from math import ceil
from textwrap import fill
from typing import Any, Literal

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from shapewright.diagnostics.wording import counted
from shapewright.reporting.comparison import THRESHOLDS, Comparison
from shapewright.reporting.grouping import Config, group_by
from shapewright.reporting.measures import Measure
from shapewright.reporting.statistics import Estimate

Width = Literal["column", "page"]
_INCHES: dict[Width, float] = {"column": 3.25, "page": 6.75}
"""The widths of ICML's column and page. Other templates are within a few percent, or narrower."""
# The colour-blind safe Okabe-Ito palette, without its yellow, which is faint on white.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000")
_DASHES = ("-", (0, (4, 2)), (0, (1, 1.3)), (0, (5, 1.5, 1, 1.5)))
_MARKERS = "os^DvPX<>"
_GREY = "#59636e"
_STYLE = {
    "text.parse_math": False,
    "pdf.fonttype": 42,  # conferences refuse Type 3
    "font.size": 8,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.handlelength": 3,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebee",
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
}
_DPI, _MOST_PIXELS = 200, 16_000
_LONGEST_LABEL, _LETTERS_PER_INCH = 120, 14
_MARKS = 4
"""How many markers a curve has. Each method's are at other steps, so no curve hides another."""


def colour(config: Config) -> str:
    return _COLOURS[config.method_number % len(_COLOURS)]


def _look(config: Config) -> dict[str, Any]:
    """Returns a method's colour, dashes and marker, which tell it apart in greyscale too."""
    number = config.method_number
    return {
        "color": colour(config),
        "linestyle": _DASHES[number % len(_DASHES)],
        "marker": _MARKERS[number % len(_MARKERS)],
    }


def render(plot: Callable[[], Figure]) -> dict[str, bytes]:
    """Calls `plot` in our style, and returns the figure's bytes under the keys `png` and `pdf`."""
    logging.getLogger("fontTools").setLevel(logging.WARNING)  # it logs every font table
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure, png, pdf = plot(), BytesIO(), BytesIO()
        figure.savefig(png, format="png", dpi=min(_DPI, _MOST_PIXELS / figure.get_figheight()))
        figure.set_layout_engine("none")  # saving the PNG has computed the layout
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}


def curves_figure(
    measures: Sequence[Measure], names: Mapping[str, str], width: Width | None
) -> Figure:
    """Returns one metric's curves, with a panel for each task. `names` renames metrics.

    Where several groups log the metric, each has a panel. By default one panel gets a column.
    """
    width = width or ("column" if len(measures) == 1 else "page")
    figure = Figure((_INCHES[width], 1), layout="constrained")
    if not measures:
        figure.text(0.5, 0.5, "No run logged a metric to draw.", ha="center", color=_GREY)
        return figure
    most = {"column": 1 if len(measures) < 4 else 2, "page": 3 if len(measures) in (5, 6, 9) else 4}
    columns = min(len(measures), most[width])
    rows, panel_width = ceil(len(measures) / columns), _INCHES[width] / columns
    letters = int(panel_width * _LETTERS_PER_INCH) - 2
    panels = Counter(measure.task for measure in measures)
    titles = [
        _wrapped(m.task_title + (f": {m.group}" if panels[m.task] > 1 else ""), letters)
        for m in measures
    ]
    height = min(2.1, max(1.6, 0.8 * panel_width)) + 0.15 * max(
        title.count("\n") for title in titles
    )
    figure.set_figheight(rows * height + _add_legend(figure, measures))
    labels = [measure.title(names) for measure in measures]
    for place, measure in enumerate(measures):
        axes = figure.add_subplot(rows, columns, place + 1, title=titles[place])
        if place % columns == 0 or len(set(labels)) > 1:
            axes.set_ylabel(_wrapped(labels[place], 24))
        if _has_curves(measure):
            _draw_curves(axes, measure, ticks=4 if panel_width > 2 else 3)
        else:
            _draw_side_by_side(axes, measure, letters)
    return figure


def _draw_curves(axes: Axes, measure: Measure, ticks: int) -> None:
    for place, result in enumerate(measure.results):
        look, steps = _look(result.config), list(result.curve)
        middle, low, high = (
            np.array(list(result.curve.values()), float).reshape(-1, 3).T
        )  # None becomes NaN
        if len(steps) == 1:
            axes.vlines(steps, low, high, color=look["color"])
            axes.plot(steps, middle, **look)
        elif steps:
            axes.fill_between(steps, low, high, color=look["color"], alpha=0.16, linewidth=0)
            axes.plot(steps, middle, **look, markevery=[], zorder=3)
            shares = (np.arange(_MARKS) + (place + 0.5) / len(measure.results)) / _MARKS
            marked = steps[0] + shares * (steps[-1] - steps[0])
            heights = np.interp(marked, steps, middle)
            axes.plot(marked, heights, look["marker"], color=look["color"], zorder=4)
        for series in result.partial:
            x, y = list(series), list(series.values())
            axes.plot(x, y, "-x", color=look["color"], linewidth=0.4, markevery=[-1], zorder=2)
    axes.set_xlabel(measure.unit)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_side_by_side(axes: Axes, measure: Measure, letters: int) -> None:
    """Plots a metric that was measured once, with the methods next to each other."""
    for place, result in enumerate(measure.results):
        look = _look(result.config)
        color = look["color"]
        axes.plot([place + 0.2] * len(result.finals), result.finals, ".", color=color, alpha=0.55)
        for series in result.partial:
            axes.plot([place + 0.2], list(series.values()), "x", color=color)
        if score := result.score:
            axes.plot([place], [score.iqm], **look, markersize=5)
            if score.low is not None and score.high is not None:
                axes.vlines([place], [score.low], [score.high], color=color)
    labels = [result.config.method_title for result in measure.results]
    if (max(map(len, labels)) + 1) * len(labels) > letters:
        labels = [""] * len(labels)  # the legend has the names
    axes.set_xticks(range(len(labels)), labels)
    axes.set_xlim(-0.6, len(labels) - 0.4)
    axes.grid(False, axis="x")


def _add_legend(figure: Figure, measures: Sequence[Measure]) -> float:
    """Adds a legend of the methods, with as many columns as fit. Returns its height in inches."""
    results = [result for measure in measures for result in measure.results]
    configs = sorted(
        {r.config.number: r.config for r in results}.values(), key=lambda c: c.method_number
    )
    most_seeds = max(len(config.finished) for config in configs)
    letters = int(figure.get_figwidth() * _LETTERS_PER_INCH) - 8
    handles = [
        Line2D([], [], **_look(method[0]), label=_wrapped(_label(method, most_seeds), letters))
        for method in group_by(configs, lambda config: config.method).values()
    ]
    if any(result.partial for result in results):
        label = "a run that is left out"
        handles.append(Line2D([], [], color=_GREY, linewidth=0.4, marker="x", label=label))
    for columns in range(min(len(handles), 6), 0, -1):
        legend = figure.legend(
            handles=handles, loc="outside lower center", ncols=columns, columnspacing=1.2
        )
        box = legend.get_window_extent()
        if box.width / figure.dpi < figure.get_figwidth() - 0.1 or columns == 1:
            break
        legend.remove()
    return box.height / figure.dpi


def _label(configs: Sequence[Config], most_seeds: int) -> str:
    """Returns a method's title and, if it has fewer seeds than others, how many."""
    fewest, most = min(seeds := [len(config.finished) for config in configs]), max(seeds)
    facts = []
    if fewest < most_seeds:
        facts.append((f"{fewest} to " if fewest < most else "") + counted(most, "seed"))
    if left_out := sum(config.left_out for config in configs):
        facts.append(f"{left_out} left out")
    return configs[0].method_title + (f" ({', '.join(facts)})" if facts else "")


def _has_curves(measure: Measure) -> bool:
    return any(len(r.curve) > 1 or any(len(s) > 1 for s in r.partial) for r in measure.results)


def _wrapped(text: str, letters: int) -> str:
    return fill(text if len(text) <= _LONGEST_LABEL else text[:_LONGEST_LABEL] + "…", letters)


def summary_figure(comparison: Comparison, width: Width | None) -> Figure:
    """Returns the methods' interquartile means, performance profiles and chances of improvement."""
    panels, is_column = 3 if comparison.improvements else 2, width == "column"
    height = max(1.9, 0.3 * len(comparison.improvements) + 0.7, 0.3 * len(comparison.iqm) + 0.7)
    figure = Figure(
        (_INCHES[width or "page"], height * (panels if is_column else 1)), layout="constrained"
    )
    means, profiles, *improvements = figure.subplots(*((panels, 1) if is_column else (1, panels)))
    _draw_intervals(
        means, [c.method_title for c in comparison.methods], comparison.iqm, comparison.methods
    )
    means.set(title="Interquartile mean", xlabel="normalised score")
    for place, (config, shares) in enumerate(
        zip(comparison.methods, comparison.profiles, strict=True)
    ):
        look, (middle, low, high) = _look(config), np.array(shares, float).T
        if shares[0].low is not None:
            profiles.fill_between(
                THRESHOLDS, low, high, color=look["color"], alpha=0.16, linewidth=0
            )
        gap = len(THRESHOLDS) // _MARKS
        profiles.plot(
            THRESHOLDS, middle, **look, markevery=(gap * place // len(comparison.methods), gap)
        )
    profiles.set(
        title="Performance profile", xlabel="normalised score", ylabel="share of runs above"
    )
    for axes in improvements:
        better, worse, probabilities = zip(*comparison.improvements, strict=True)
        labels = [
            f"{a.method_title} > {b.method_title}" for a, b in zip(better, worse, strict=True)
        ]
        _draw_intervals(axes, labels, probabilities, better)
        axes.axvline(0.5, color="grey", linestyle=":", linewidth=0.8)
        axes.set(title="Improvement", xlabel="probability")
    return figure


def _draw_intervals(
    axes: Axes, labels: Sequence[str], estimates: Sequence[Estimate], configs: Sequence[Config]
) -> None:
    for place, ((middle, low, high), config) in enumerate(zip(estimates, configs, strict=True)):
        if low is not None and high is not None:
            axes.hlines(place, low, high, color=colour(config), linewidth=6, alpha=0.45)
        axes.plot([middle], [place], _look(config)["marker"], color=colour(config))
    axes.set_yticks(range(len(labels)), [_wrapped(label, 16) for label in labels])
    ends = [0, 1, *(end for estimate in estimates for end in estimate if end is not None)]
    axes.set(xlim=(min(ends) - 0.04, max(ends) + 0.04), ylim=(len(labels) - 0.5, -0.5))
    axes.grid(False, axis="y")
