"""The learning curves, drawn by matplotlib."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from io import BytesIO
from math import ceil, nan
from textwrap import fill
from typing import Literal, NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from shapewright.diagnostics.wording import counted
from shapewright.reporting.grouping import Config, grouped
from shapewright.reporting.measures import Measure, Result
from shapewright.reporting.text import plain

# Okabe and Ito's, which stay apart under colour blindness, less the yellow that is faint on white.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000")
_Dashes = Literal["-", "--", "-."]
_DASHES: tuple[_Dashes, ...] = ("-", "--", "-.")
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


def colour(config: Config) -> str:
    return _COLOURS[config.method_number % len(_COLOURS)]


class Drawn(NamedTuple):
    """One figure as the content of two files."""

    png: bytes
    pdf: bytes


def drawn(draw: Callable[[], Figure]) -> Drawn:
    """Ignores the user's matplotlibrc, which might send the labels through LaTeX."""
    logging.getLogger("fontTools").setLevel(logging.WARNING)  # it tells of each table
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure, png, pdf = draw(), BytesIO(), BytesIO()
        figure.savefig(png, format="png", dpi=min(_DPI, _MOST_PIXELS / figure.get_figheight()))
        figure.set_layout_engine("none")  # it is laid out
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Drawn(png.getvalue(), pdf.getvalue())


def curves_figure(
    measures: Sequence[Measure], configs: Sequence[Config], names: Mapping[str, str]
) -> Figure:
    """`names` has the user's own for some metrics."""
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
    """`width` is how many characters fit a line of its title."""
    axes.set_title(fill(clipped(measure.env), width))
    axes.set_ylabel(fill(clipped(plain(names.get(measure.metric, measure.metric))), 36))
    if _has_curves(measure):
        _draw_curves(axes, measure)
    else:
        _draw_side_by_side(axes, measure)


def add_legend(figure: Figure, measures: Sequence[Measure], configs: Sequence[Config]) -> float:
    """In as many columns as fit. Gives its height in inches."""
    keys = _keys(measures, configs)
    for across in (4, 3, 2, 1):
        legend = figure.legend(handles=keys, loc="outside lower center", ncols=across)
        box = legend.get_window_extent()
        if box.width / figure.dpi < WIDTH - 0.2 or across == 1:
            break
        legend.remove()
    return box.height / figure.dpi


def _draw_curves(axes: Axes, measure: Measure) -> None:
    for result in measure.results:
        tint, steps, points = colour(result.config), list(result.curve), result.curve.values()
        low = [nan if point.low is None else point.low for point in points]
        high = [nan if point.high is None else point.high for point in points]
        middle = [point.iqm for point in points]
        if len(steps) == 1:
            axes.vlines(steps, low, high, color=tint)
            axes.plot(steps, middle, "o", color=tint)
        elif steps:
            axes.fill_between(steps, low, high, color=tint, alpha=0.16, linewidth=0)
            axes.plot(steps, middle, dashes(result.config), color=tint, linewidth=1.9, zorder=3)
        for series in result.partial:
            values = list(series.values())
            axes.plot(list(series), values, ":x", color=tint, linewidth=1, markevery=[-1], zorder=4)
    axes.set_xlabel(measure.unit)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_side_by_side(axes: Axes, measure: Measure) -> None:
    """Measured only once, the configs would lie on top of each other."""
    for place, result in enumerate(measure.results):
        _draw_score(axes, place, result)
    labels = [result.config.method for result in measure.results]
    if sum(map(len, labels)) > _ROOM_FOR_NAMES:
        labels = [str(result.config.method_number + 1) for result in measure.results]
    axes.set_xticks(range(len(labels)), labels, rotation=90 if len(labels) > 20 else 0)
    axes.set_xlim(-0.6, len(labels) - 0.4)
    axes.set_xlabel("measured once; a small dot is a seed")
    axes.grid(False, axis="x")


def _draw_score(axes: Axes, place: int, result: Result) -> None:
    tint = colour(result.config)
    axes.plot([place + 0.16] * len(result.finals), result.finals, ".", color=tint, alpha=0.55)
    for series in result.partial:
        axes.plot([place + 0.16], list(series.values()), "x", color=tint)
    if score := result.score:
        axes.plot([place], [score.iqm], "o", color=tint, markersize=7)
        if score.low is not None and score.high is not None:
            axes.vlines([place], [score.low], [score.high], color=tint, linewidth=2)


def _keys(measures: Sequence[Measure], configs: Sequence[Config]) -> list[Line2D]:
    """The legend says all that is needed to read the figure away from the page."""
    methods = grouped(configs, lambda config: config.method).values()
    is_numbered = any(
        sum(len(r.config.method) for r in m.results) > _ROOM_FOR_NAMES and not _has_curves(m)
        for m in measures
    )
    keys = [
        Line2D(
            [],
            [],
            color=colour(own[0]),
            linestyle=dashes(own[0]),
            linewidth=2.5,
            label=_label(own, is_numbered=is_numbered),
        )
        for own in methods
    ]
    if any(len(config.finished) > 1 for config in configs):
        label = "interquartile mean, 95% bootstrap interval"
        if any(1 < len(config.finished) < 5 for config in configs):
            label += " (the range, with up to 4 seeds)"
        keys.append(Line2D([], [], color=_GREY, linewidth=8, alpha=0.25, label=label))
    if any(result.partial for measure in measures for result in measure.results):
        label = "a run that is left out of the mean"
        keys.append(Line2D([], [], color=_GREY, linestyle=":", marker="x", label=label))
    return keys


def _label(method: Sequence[Config], *, is_numbered: bool) -> str:
    """Takes a method's configs, one for each task."""
    fewest, most = (pick(len(config.finished) for config in method) for pick in (min, max))
    facts = [f"{fewest} to " * (fewest < most) + counted(most, "seed")] + ["no interval"] * (
        most == 1
    )
    if left_out := sum(len(config.runs) - len(config.finished) for config in method):
        facts.append(f"{left_out} left out")
    number = f"{method[0].method_number + 1}:  " * is_numbered
    return fill(f"{number}{clipped(method[0].method)}  ({', '.join(facts)})", 100)


def _has_curves(measure: Measure) -> bool:
    return any(len(r.curve) > 1 or any(len(s) > 1 for s in r.partial) for r in measure.results)


def dashes(config: Config) -> _Dashes:
    return _DASHES[config.method_number // len(_COLOURS) % len(_DASHES)]


def clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else text[:_LONGEST_LABEL] + "…"
