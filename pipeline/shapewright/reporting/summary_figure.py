"""Plots each task's curves above the comparison of the methods across tasks."""

from collections.abc import Mapping, Sequence
from math import ceil
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shapewright.reporting.figure import WIDTH, add_legend, clipped, colour, dashes, draw_measure
from shapewright.reporting.grouping import Config
from shapewright.reporting.statistics import Estimate
from shapewright.reporting.summary import THRESHOLDS, Comparison, TaskScores

_ROW_HEIGHT = 2.9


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
