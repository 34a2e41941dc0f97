"""Plots the results of matches as player-by-opponent heat maps."""

from collections.abc import Mapping, Sequence
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shapewright.reporting.matches import Pairing, Table, players, shown_seats, tables
from shapewright.reporting.settings import plain
from shapewright.reporting.table import rounded

_MOST_ANNOTATED = 12
"""The most players for which a heat map of a match prints the value in each cell."""
_LONGEST_NAME = 40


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
