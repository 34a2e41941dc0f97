"""The results of `match`: their intervals, the ratings, and the file `matches.csv`."""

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


@dataclass(frozen=True)
class Pairing:
    """How `player` has done from one seat, or from all, with `opponent` in the others.

    Each `low` and `high` bound a 95% interval. One episode gives none for a return.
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
    """The mean over the agents of both."""
    team_low: FiniteFloat | None
    team_high: FiniteFloat | None
    win_rate: FiniteFloat
    win_low: FiniteFloat
    win_high: FiniteFloat
    draw_rate: FiniteFloat
    loss_rate: FiniteFloat
    rating: FiniteFloat | None = None
    """The player's, over all its games. `rated` says when there is none."""


class Table(NamedTuple):
    """One figure of the pairings from a seat, with its interval, by player and opponent."""

    title: str
    cells: Mapping[tuple[str, str], tuple[float, float | None, float | None]]
    is_rate: bool = False


def pairing(
    player: str,
    opponent: str,
    seat: str,
    played: Sequence[NDArray[Any]],
    flags: Sequence[NDArray[Any]],
) -> Pairing:
    """Takes lots of `[episode, 3]`: returns of player, opponent and both; win, draw and loss."""
    returns = np.concatenate(played)
    wins, draws, losses = np.concatenate(flags).mean(0).tolist()
    own, team = _mean_with_interval(returns[:, 0]), _mean_with_interval(returns[:, 2])
    figures = (*own, float(returns[:, 1].mean()), *team, wins, *wilson(wins, len(returns)))
    return Pairing(player, opponent, seat, len(returns), *figures, draws, losses)


def _mean_with_interval(values: NDArray[Any]) -> tuple[float, float | None, float | None]:
    mean = float(values.mean())
    if len(values) < 2:
        return mean, None, None
    radius = _Z * float(values.std(ddof=1)) / sqrt(len(values))
    return mean, mean - radius, mean + radius


def wilson(rate: float, count: int) -> tuple[float, float]:
    """Returns Wilson's interval for a share, which has a width even at 0 and at 1."""
    centre, extra = rate + _Z**2 / (2 * count), 1 + _Z**2 / count
    radius = _Z * sqrt(rate * (1 - rate) / count + _Z**2 / (4 * count**2))
    return (centre - radius) / extra if rate else 0, (centre + radius) / extra if rate < 1 else 1


def rated(pairings: Sequence[Pairing]) -> list[Pairing]:
    """Adds Bradley-Terry ratings on the Elo scale, with a mean of 0. A draw is half a win.

    Each pair is given one more draw, so that an unbeaten player's rating is finite. Unless all have
    played every seat there is none, since it would rate the seats.
    """
    place = {name: place for place, name in enumerate(players(pairings))}
    rivals = [each for each in pairings if each.seat != ALL_SEATS and each.player != each.opponent]
    if not is_complete(pairings) or all(each.draw_rate == 1 for each in rivals):
        return list(pairings)
    points = (1 - np.eye(len(place))) / 2
    for each in rivals:  # with two sides, every game is in the rows of both its players
        own, other = place[each.player], place[each.opponent]
        points[own, other] += each.episodes * (each.win_rate + each.draw_rate / 2) / 2
        points[other, own] += each.episodes * (each.loss_rate + each.draw_rate / 2) / 2
    games, strength = points + points.T, np.zeros(len(place))
    for _ in range(100):  # Newton's method, in steps that cannot overshoot far
        chance = 1 / (1 + np.exp(strength - strength[:, None]))
        weights = games * chance * (1 - chance)
        gradient = (points - games * chance).sum(1)
        strength += np.linalg.lstsq(np.diag(weights.sum(1)) - weights, gradient)[0].clip(-1, 1)
    ratings = _ELO * (strength - strength.mean())
    return [replace(each, rating=float(ratings[place[each.player]])) for each in pairings]


def is_complete(pairings: Sequence[Pairing]) -> bool:
    """Returns whether every player has met every other from every seat."""
    seats = [each.seat for each in pairings if each.seat != ALL_SEATS]
    return len(seats) == len(players(pairings)) ** 2 * len(set(seats))


def players(pairings: Sequence[Pairing]) -> list[str]:
    return list(dict.fromkeys([*(p.player for p in pairings), *(p.opponent for p in pairings)]))


def shown_seats(pairings: Sequence[Pairing]) -> list[str]:
    """Returns the seats that get tables: all together if they are alike, and else each."""
    seats = list(dict.fromkeys(each.seat for each in pairings))
    return [ALL_SEATS] if ALL_SEATS in seats else seats


def tables(pairings: Sequence[Pairing], seat: str) -> Iterator[Table]:
    """Yields the figures that tell something: a shared reward has no wins, a zero sum no team."""
    rows = {(each.player, each.opponent): each for each in pairings if each.seat == seat}
    own = {pair: (r.mean_return, r.return_low, r.return_high) for pair, r in rows.items()}
    team = {pair: (r.team_return, r.team_low, r.team_high) for pair, r in rows.items()}
    yield Table("return", own)
    if any(each.draw_rate < 1 for each in rows.values()):
        if not np.allclose([each.team_return for each in rows.values()], 0):
            yield Table("mean return of both", team)
        wins = {pair: (r.win_rate, r.win_low, r.win_high) for pair, r in rows.items()}
        yield Table("win rate", wins, is_rate=True)


def as_csv(pairings: Sequence[Pairing]) -> str:
    return csv_text([[each.name for each in fields(Pairing)], *map(astuple, pairings)])


def read_matches(path: Path) -> list[Pairing]:
    """Raises an OSError, a ValueError or a `csv.Error` unless the file is as `match` writes it."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [{name: cell or None for name, cell in row.items()} for row in csv.DictReader(file)]
    pairings = TypeAdapter(list[Pairing]).validate_python(rows)
    if not pairings:
        raise ValueError("it has no rows")
    return pairings
