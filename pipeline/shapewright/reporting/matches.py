"""Computes the intervals and ratings of `match`, and reads and writes `matches.csv`."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, fields, replace
from math import log, sqrt
from pathlib import Path
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import FiniteFloat, TypeAdapter

from shapewright.reporting.table import csv_text

MATCHES, ALL_SEATS = "matches.csv", "all seats"
_Z = NormalDist().inv_cdf(0.975)
_ELO = 400 / log(10)
_Batches = Sequence[NDArray[Any]]


@dataclass(frozen=True)
class Pairing:
    """The results of `player` on one side (its `seat`), with `opponent` on all other sides.

    Each `low` and `high` bound a 95% interval. A return has no interval after a single episode.
    """

    player: str
    opponent: str
    seat: str
    episodes: int
    mean_return: FiniteFloat
    return_low: FiniteFloat | None
    return_high: FiniteFloat | None
    opponent_return: FiniteFloat
    team_return: FiniteFloat
    """The mean return over all the agents of both the player and the opponent."""
    team_low: FiniteFloat | None
    team_high: FiniteFloat | None
    win_rate: FiniteFloat
    win_low: FiniteFloat
    win_high: FiniteFloat
    draw_rate: FiniteFloat
    loss_rate: FiniteFloat
    rating: FiniteFloat | None = None
    """The player's Elo rating over all its games, if `with_ratings` could compute one."""


class Table(NamedTuple):
    """One statistic of a match, like win rate, as `(value, low, high)` by `(player, opponent)`."""

    title: str
    cells: Mapping[tuple[str, str], tuple[float, float | None, float | None]]
    is_rate: bool = False


def pairing(player: str, opponent: str, seat: str, played: _Batches, outcomes: _Batches) -> Pairing:
    """Averages the games of `player` against `opponent`, given as lists of `[episode, 3]` arrays.

    `played` has the returns of the player, the opponent and both. `outcomes` has win, draw, loss.
    """
    returns = np.concatenate(played)
    wins, draws, losses = np.concatenate(outcomes).mean(0).tolist()
    alone, team = _mean_with_interval(returns[:, 0]), _mean_with_interval(returns[:, 2])
    stats = (*alone, float(returns[:, 1].mean()), *team, wins, *wilson(wins, len(returns)))
    return Pairing(player, opponent, seat, len(returns), *stats, draws, losses)


def _mean_with_interval(values: NDArray[Any]) -> tuple[float, float | None, float | None]:
    mean = float(values.mean())
    if len(values) < 2:
        return mean, None, None
    radius = _Z * float(values.std(ddof=1)) / sqrt(len(values))
    return mean, mean - radius, mean + radius


def wilson(rate: float, count: int) -> tuple[float, float]:
    """Returns the Wilson score interval of a proportion, which has a width even at 0 and 1."""
    centre, extra = rate + _Z**2 / (2 * count), 1 + _Z**2 / count
    radius = _Z * sqrt(rate * (1 - rate) / count + _Z**2 / (4 * count**2))
    return (centre - radius) / extra if rate else 0, (centre + radius) / extra if rate < 1 else 1


def with_ratings(pairings: Sequence[Pairing]) -> list[Pairing]:
    """Returns the pairings with each player's Elo rating (Bradley-Terry, with a mean of 0).

    A draw is half a win, and each pair gets one extra draw, which keeps every rating finite.
    Adds no ratings if all games were drawn, or unless all players have played every side.
    """
    index = {name: number for number, name in enumerate(players(pairings))}
    rivals = [row for row in pairings if row.seat != ALL_SEATS and row.player != row.opponent]
    if not is_complete(pairings) or all(row.draw_rate == 1 for row in rivals):
        return list(pairings)
    points = (1 - np.eye(len(index))) / 2
    for row in rivals:  # with two sides, every game is in the rows of both its players
        player, opponent = index[row.player], index[row.opponent]
        points[player, opponent] += row.episodes * (row.win_rate + row.draw_rate / 2) / 2
        points[opponent, player] += row.episodes * (row.loss_rate + row.draw_rate / 2) / 2
    games, strength = points + points.T, np.zeros(len(index))
    for _ in range(100):  # Newton's method, with clipped steps
        expected = 1 / (1 + np.exp(strength - strength[:, None]))
        weights = games * expected * (1 - expected)
        gradient = (points - games * expected).sum(1)
        strength += np.linalg.lstsq(np.diag(weights.sum(1)) - weights, gradient)[0].clip(-1, 1)
    ratings = _ELO * (strength - strength.mean())
    return [replace(row, rating=float(ratings[index[row.player]])) for row in pairings]


def is_complete(pairings: Sequence[Pairing]) -> bool:
    """Returns whether every pair of players has played on every side of the game."""
    seats = [row.seat for row in pairings if row.seat != ALL_SEATS]
    return len(seats) == len(players(pairings)) ** 2 * len(set(seats))


def players(pairings: Sequence[Pairing]) -> list[str]:
    return list(dict.fromkeys([*(p.player for p in pairings), *(p.opponent for p in pairings)]))


def shown_seats(pairings: Sequence[Pairing]) -> list[str]:
    """Returns the sides of a match to tabulate: each side, or only the pooled total if present."""
    seats = list(dict.fromkeys(row.seat for row in pairings))
    return [ALL_SEATS] if ALL_SEATS in seats else seats


def tables(pairings: Sequence[Pairing], seat: str) -> Iterator[Table]:
    """Yields one side's tables: return and, where informative, joint return and win rate."""
    rows = {(row.player, row.opponent): row for row in pairings if row.seat == seat}
    returns = {pair: (r.mean_return, r.return_low, r.return_high) for pair, r in rows.items()}
    team = {pair: (r.team_return, r.team_low, r.team_high) for pair, r in rows.items()}
    yield Table("return", returns)
    if any(row.draw_rate < 1 for row in rows.values()):
        if not np.allclose([row.team_return for row in rows.values()], 0):
            yield Table("mean return of both", team)
        wins = {pair: (r.win_rate, r.win_low, r.win_high) for pair, r in rows.items()}
        yield Table("win rate", wins, is_rate=True)


def as_csv(pairings: Sequence[Pairing]) -> str:
    return csv_text([[field.name for field in fields(Pairing)], *map(astuple, pairings)])


def read_matches(path: Path) -> list[Pairing]:
    """Reads `matches.csv`. Raises OSError, ValueError or `csv.Error` if the file is invalid."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [{name: cell or None for name, cell in row.items()} for row in csv.DictReader(file)]
    if not rows:
        raise ValueError("it has no rows")
    return TypeAdapter(list[Pairing]).validate_python(rows)
