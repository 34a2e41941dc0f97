"""The statistics of a match, on numbers worked out elsewhere."""

from math import log10

import numpy as np
import pytest

from shapewright.reporting.matches import pairing, tables, wilson, with_ratings


def games(player, opponent, wins, draws, losses, seat="first"):
    flags = np.eye(3, dtype=bool).repeat([wins, draws, losses], 0)
    own = flags @ [1.0, 0, -1]
    return pairing(player, opponent, seat, [np.stack([own, -own, 0 * own], 1)], [flags])


def ratings(*results):
    rows = [games(*each) for each in results] + [
        games(b, a, *rest[::-1]) for a, b, *rest in results
    ]
    rows += [games(name, name, 1, 0, 1) for name in {each.player for each in rows}]
    return {each.player: each.rating for each in with_ratings(rows)}


def test_wilsons_interval_is_that_of_newcombes_examples():
    assert wilson(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert wilson(1, 20) == pytest.approx((0.8389, 1), abs=1e-4)


def test_a_returns_interval_is_the_normal_one_and_one_episode_has_none():
    found = games("a", "b", 3, 0, 1)
    assert (found.mean_return, found.return_low, found.return_high) == pytest.approx(
        (0.5, -0.48, 1.48), abs=1e-3
    )
    assert games("a", "b", 1, 0, 0).return_low is None


def test_odds_of_ten_to_one_are_400_points():
    found = ratings(
        ("a", "b", 10_000, 0, 1000), ("b", "c", 9000, 2000, 0), ("a", "c", 10_000, 0, 100)
    )
    assert found == pytest.approx({"a": 400, "b": 0, "c": -400}, abs=1)


def test_an_unbeaten_player_has_a_finite_rating():
    found = ratings(("a", "b", 10**5, 0, 0))
    assert found["a"] - found["b"] == pytest.approx(400 * log10(100_000.5 / 0.5))


def test_a_shared_reward_has_no_rating_and_no_table_of_wins():
    rows = with_ratings([games(first, second, 0, 5, 0) for first in "ab" for second in "ab"])
    assert {each.rating for each in rows} == {None}
    assert [each.title for each in tables(rows, "first")] == ["return"]


def test_players_that_have_had_other_seats_are_not_rated():
    rows = with_ratings([games("a", "b", 9, 0, 1, "hunter"), games("b", "a", 1, 0, 9, "prey")])
    assert {each.rating for each in rows} == {None}
