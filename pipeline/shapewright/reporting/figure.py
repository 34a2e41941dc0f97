"""Plots the learning curves, the comparison across tasks and the matches with matplotlib."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from io import BytesIO
from math import ceil
from textwrap import fill
from typing import Final, Literal

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from shapewright.diagnostics.wording import counted
from shapewright.reporting.comparison import THRESHOLDS, Comparison, TaskScores
from shapewright.reporting.grouping import Config, group_by
from shapewright.reporting.matches import Pairing, Table, players, shown_seats, tables
from shapewright.reporting.measures import Measure
from shapewright.reporting.settings import plain
from shapewright.reporting.statistics import Estimate
from shapewright.reporting.table import rounded

# The colour-blind safe Okabe-Ito palette, without its yellow, which is faint on white.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000")
_DASHES: Final = ("-", "--", "-.")
_GREY = "#59636e"
_STYLE = {
    "text.parse_math": False,
    "pdf.fonttype": 42,  # conferences refuse Type 3
    "font.size": 9.5,
    "figure.constrained_layout.h_pad": 0.1,
    "figure.constrained_layout.w_pad": 0.1,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.labelcolor": _GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebee",
    "xtick.color": _GREY,
    "ytick.color": _GREY,
}
WIDTH, _PANEL_HEIGHT = 11.0, 3.8
_DPI, _MOST_PIXELS = 160, 16_000
_LONGEST_LABEL, _ROOM_FOR_NAMES = 300, 48
_ROW_HEIGHT = 2.9
_MOST_ANNOTATED = 12
"""The most players for which a heat map of a match prints the value in each cell."""
_LONGEST_NAME = 40


def colour(config: Config) -> str:
    return _COLOURS[config.method_number % len(_COLOURS)]


def dashes(config: Config) -> Literal["-", "--", "-."]:
    return _DASHES[config.method_number // len(_COLOURS) % len(_DASHES)]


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
    measures: Sequence[Measure], configs: Sequence[Config], names: Mapping[str, str]
) -> Figure:
    """Returns the learning curves, with a panel per task and metric. `names` renames metrics."""
    if not measures:
        figure = Figure((WIDTH, 1))
        figure.text(0.5, 0.5, "No run logged a metric to draw.", ha="center", color=_GREY)
        return figure
    figure = Figure((WIDTH, _PANEL_HEIGHT), layout="constrained")
    legend_height = add_legend(figure, measures, configs)
    columns = 3 if len(measures) == 3 else min(len(measures), 2)
    rows = ceil(len(measures) / columns)
    figure.set_figheight(rows * _PANEL_HEIGHT + legend_height)
    for place, measure in enumerate(measures, 1):
        draw_measure(figure.add_subplot(rows, columns, place), measure, 100 // columns, names)
    return figure


def draw_measure(axes: Axes, measure: Measure, width: int, names: Mapping[str, str]) -> None:
    """Plots one metric of one task for all configs. The title wraps after `width` characters."""
    axes.set_title(fill(clipped(measure.task), width))
    axes.set_ylabel(fill(clipped(plain(names.get(measure.metric, measure.metric))), 36))
    if _has_curves(measure):
        _draw_curves(axes, measure)
    else:
        _draw_side_by_side(axes, measure)


def add_legend(figure: Figure, measures: Sequence[Measure], configs: Sequence[Config]) -> float:
    """Adds a legend with as many columns as fit, and returns its height in inches."""
    handles = _legend_handles(measures, configs)
    for columns in (4, 3, 2, 1):
        legend = figure.legend(handles=handles, loc="outside lower center", ncols=columns)
        box = legend.get_window_extent()
        if box.width / figure.dpi < WIDTH - 0.2 or columns == 1:
            break
        legend.remove()
    return box.height / figure.dpi


def _draw_curves(axes: Axes, measure: Measure) -> None:
    for result in measure.results:
        color, steps, points = colour(result.config), list(result.curve), result.curve.values()
        middle, low, high = np.array(list(points), float).reshape(-1, 3).T  # None becomes NaN
        if len(steps) == 1:
            axes.vlines(steps, low, high, color=color)
            axes.plot(steps, middle, "o", color=color)
        elif steps:
            axes.fill_between(steps, low, high, color=color, alpha=0.16, linewidth=0)
            axes.plot(steps, middle, dashes(result.config), color=color, linewidth=1.9, zorder=3)
        for series in result.partial:
            x, y = list(series), list(series.values())
            axes.plot(x, y, ":x", color=color, linewidth=1, markevery=[-1], zorder=4)
    axes.set_xlabel(measure.unit)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_side_by_side(axes: Axes, measure: Measure) -> None:
    """Plots a metric that was measured once, with the configs next to each other."""
    for place, result in enumerate(measure.results):
        color = colour(result.config)
        axes.plot([place + 0.16] * len(result.finals), result.finals, ".", color=color, alpha=0.55)
        for series in result.partial:
            axes.plot([place + 0.16], list(series.values()), "x", color=color)
        if score := result.score:
            axes.plot([place], [score.iqm], "o", color=color, markersize=7)
            if score.low is not None and score.high is not None:
                axes.vlines([place], [score.low], [score.high], color=color, linewidth=2)
    labels = [result.config.method for result in measure.results]
    if _has_long_names(measure):
        labels = [str(result.config.method_number + 1) for result in measure.results]
    axes.set_xticks(range(len(labels)), labels, rotation=90 if len(labels) > 20 else 0)
    axes.set_xlim(-0.6, len(labels) - 0.4)
    axes.set_xlabel("measured once; a small dot is a seed")
    axes.grid(False, axis="x")


def _legend_handles(measures: Sequence[Measure], configs: Sequence[Config]) -> list[Line2D]:
    """Returns the legend's entries: one per method, then the interval and the unfinished runs."""
    is_numbered = any(_has_long_names(m) and not _has_curves(m) for m in measures)
    handles = []
    for method in group_by(configs, lambda config: config.method).values():
        color, style = colour(method[0]), dashes(method[0])
        label = _label(method, is_numbered=is_numbered)
        handles.append(Line2D([], [], color=color, linestyle=style, linewidth=2.5, label=label))
    if any(len(config.finished) > 1 for config in configs):
        label = "interquartile mean, 95% bootstrap interval"
        if any(1 < len(config.finished) < 5 for config in configs):
            label += " (the range, with up to 4 seeds)"
        handles.append(Line2D([], [], color=_GREY, linewidth=8, alpha=0.25, label=label))
    if any(result.partial for measure in measures for result in measure.results):
        label = "a run that is left out of the mean"
        handles.append(Line2D([], [], color=_GREY, linestyle=":", marker="x", label=label))
    return handles


def _label(configs: Sequence[Config], *, is_numbered: bool) -> str:
    """Returns a legend label such as `ippo  (5 seeds)`, given one method's config in each task."""
    seeds = [len(config.finished) for config in configs]
    facts = counted(max(seeds), "seed")
    if min(seeds) < max(seeds):
        facts = f"{min(seeds)} to {facts}"
    if max(seeds) == 1:
        facts += ", no interval"
    if left_out := sum(config.left_out for config in configs):
        facts += f", {left_out} left out"
    number = f"{configs[0].method_number + 1}:  " if is_numbered else ""
    return fill(f"{number}{clipped(configs[0].method)}  ({facts})", 100)


def _has_long_names(measure: Measure) -> bool:
    return sum(len(result.config.method) for result in measure.results) > _ROOM_FOR_NAMES


def _has_curves(measure: Measure) -> bool:
    return any(len(r.curve) > 1 or any(len(s) > 1 for s in r.partial) for r in measure.results)


def clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else text[:_LONGEST_LABEL] + "…"


def summary_figure(
    tasks: Sequence[TaskScores], comparison: Comparison, names: Mapping[str, str]
) -> Figure:
    figure = Figure((WIDTH, _ROW_HEIGHT), layout="constrained")
    curves = [task.curve for task in tasks]
    legend_height = add_legend(figure, curves, [r.config for m in curves for r in m.results])
    columns = min(len(tasks), 4 if len(tasks) == 4 else 3)
    rows = ceil(len(tasks) / columns)
    lower_height = max(_ROW_HEIGHT, 0.4 * len(comparison.improvements), 0.4 * len(comparison.iqm))
    figure.set_figheight(rows * _ROW_HEIGHT + lower_height + legend_height)
    heights = [rows * _ROW_HEIGHT, lower_height]
    upper, lower = figure.subfigures(2, squeeze=False, height_ratios=heights)[:, 0]
    for place, measure in enumerate(curves, 1):
        draw_measure(upper.add_subplot(rows, columns, place), measure, 100 // columns, names)

    means, profiles, *improvements = lower.subplots(1, 3 if comparison.improvements else 2)
    labels = [clipped(config.method) for config in comparison.methods]
    _draw_intervals(means, labels, comparison.iqm, comparison.methods)
    means.set(title="Interquartile mean", xlabel="normalised score")
    for config, shares in zip(comparison.methods, comparison.profiles, strict=True):
        color, (middle, low, high) = colour(config), np.array(shares, float).T
        if shares[0].low is not None:
            profiles.fill_between(THRESHOLDS, low, high, color=color, alpha=0.16, linewidth=0)
        profiles.plot(THRESHOLDS, middle, dashes(config), color=color, linewidth=1.9)
    profiles.set_title("Performance profile")
    profiles.set(xlabel="normalised score", ylabel="share of runs above")
    for axes in improvements:
        better, worse, probabilities = zip(*comparison.improvements, strict=True)
        pairs = zip(better, worse, strict=True)
        labels = [f"{clipped(a.method)} > {clipped(b.method)}" for a, b in pairs]
        _draw_intervals(axes, labels, probabilities, better)
        axes.axvline(0.5, color="grey", linestyle=":")
        axes.set(title="Probability of improvement", xlabel="probability")
    return figure


def _draw_intervals(
    axes: Axes, labels: Sequence[str], estimates: Sequence[Estimate], configs: Sequence[Config]
) -> None:
    for place, ((middle, low, high), config) in enumerate(zip(estimates, configs, strict=True)):
        if low is not None and high is not None:
            axes.hlines(place, low, high, color=colour(config), linewidth=7, alpha=0.45)
        axes.plot([middle], [place], "|", color=colour(config), markersize=14, markeredgewidth=2.5)
    axes.set_yticks(range(len(labels)), [fill(label, 20) for label in labels])
    axes.set(xlim=(-0.03, 1.03), ylim=(len(labels) - 0.5, -0.5))
    axes.grid(False, axis="y")


def heat_maps(matches: Mapping[str, Sequence[Pairing]]) -> Figure:
    """Returns player-by-opponent heat maps, with a row for each side of each match file."""
    parts = [(name, rows, seat) for name, rows in matches.items() for seat in shown_seats(rows)]
    heights = [2 + 0.5 * min(len(players(pairings)), 16) for _, pairings, _ in parts]
    figure = Figure((max(11, 2 * max(heights)), sum(heights)), layout="constrained")
    rows = figure.subfigures(len(parts), squeeze=False, height_ratios=heights)[:, 0]
    for row, (name, pairings, seat) in zip(rows, parts, strict=True):
        row.suptitle(fill(plain(f"{name}: {seat}"), 120), x=0.01, ha="left")
        shown = list(tables(pairings, seat))
        panels = row.subplots(1, len(shown), squeeze=False, sharey=True)[0]
        for axes, table in zip(panels, shown, strict=True):
            _draw_heat_map(axes, table, pairings)
        panels[0].set_ylabel("player" if pairings[0].rating is None else "player (rating)")
    return figure


def _draw_heat_map(axes: Axes, table: Table, pairings: Sequence[Pairing]) -> None:
    names = players(pairings)
    values = np.array([[table.cells.get((a, b), [np.nan])[0] for b in names] for a in names], float)
    low, high = (0, 1) if table.is_rate else (np.nanmin(values), np.nanmax(values))
    image = axes.imshow(values, cmap="viridis", vmin=low, vmax=high, aspect="auto")
    labels = {n: plain(n if len(n) <= _LONGEST_NAME else f"…{n[-_LONGEST_NAME:]}") for n in names}
    ratings = {p.player: f" ({p.rating:+.0f})" for p in pairings if p.rating is not None}
    axes.set_xticks(range(len(names)), labels.values(), rotation=30, ha="right")
    axes.set_yticks(range(len(names)), [labels[name] + ratings.get(name, "") for name in names])
    axes.set(title=table.title, xlabel="in the other seats")
    axes.grid(visible=False)
    axes.figure.colorbar(image, ax=axes, format="{x:.0%}" if table.is_rate else None)
    if len(names) > _MOST_ANNOTATED:
        return
    for row, column in np.argwhere(~np.isnan(values)):
        value = values[row, column]
        text = f"{value:.0%}" if table.is_rate else rounded(value, 10 * np.nanmax(np.abs(values)))
        color = "black" if value - low > 0.6 * (high - low) else "white"
        axes.text(column, row, text, ha="center", va="center", color=color, size=8)
