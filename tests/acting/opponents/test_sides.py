"""Who plays together, and who has won."""

from math import nan

import numpy as np
import pytest

import shapewright
from experiments import box, checked, discrete, only
from shapewright import Fault
from shapewright.acting.wins import results_by_outcome

FOUR = {f"runner_{n}": prize for n, prize in enumerate((3, 1, -1, -3))}
SELF_PLAY = "self_play={pool:2,every:64}"
PAIRS = "env.sides={north:[p_0,p_2],south:[p_1,p_3]}"


def race(prizes, frames=128, **args):
    env = {"library": "pettingzoo", "target": "team_envs.Race", "args": {"prizes": prizes, **args}}
    return {
        "agents": {"g": len(prizes)},
        "env": env,
        "specs": {"g": {"observation": box(1), "action": discrete(2)}},
        "algorithm": {"lr": 0.02},
        "collector": {"num_envs": 16, "frames_per_batch": 128, "total_frames": frames},
        "logger": {"mode": "disabled"},
    }


def doubles(frames=128):
    return race({"p_0": 1, "p_1": -1, "p_2": 1, "p_3": -1}, frames, doubles=True)


def win_rates(match):
    """Those of random play against the run."""
    rows = (each for each in match.pairings if each.player == "random" != each.opponent)
    return {each.seat: each.win_rate for each in rows}


@pytest.mark.trains
def test_only_the_first_of_four_wins():
    result = shapewright.run(race(FOUR), SELF_PLAY)
    assert (result.final("eval/g/win_rate"), result.final("eval/g/loss_rate")) == (0.25, 0.75)
    match = shapewright.match(result.folder, "random", episodes=2, snapshots=1)
    assert win_rates(match) == dict.fromkeys(FOUR, 0) | {"runner_0": 1, "all seats": 0.25}


@pytest.mark.trains
def test_a_pair_learns_by_self_play_to_beat_a_random_pair():
    result = shapewright.run(doubles(768), SELF_PLAY, PAIRS, "eval.episodes=256")
    assert result.final("eval/g/win_rate") == pytest.approx(0.75, abs=0.08)
    assert result.final("eval/g/loss_rate") == 0
    match = shapewright.match(result.folder, "random", episodes=16, snapshots=1, greedy=True)
    assert win_rates(match) == {"north": 0, "south": 0, "all seats": 0}


@pytest.mark.trains
@pytest.mark.parametrize(("setting", "seats"), [("auto", 2), ("null", 4)])
def test_agents_names_give_the_sides_unless_that_is_turned_off(setting, seats):
    config = race({"red_0": 1, "red_1": 1, "blue_0": 0, "blue_1": 0})
    result = shapewright.run(config, SELF_PLAY, f"env.sides={setting}")
    assert result.final("eval/g/win_rate") == (0.5 if seats == 2 else 0)
    assert len(win_rates(shapewright.match(result.folder, "random", episodes=1))) == seats + 1


@pytest.mark.trains
@pytest.mark.parametrize(
    ("prizes", "overrides", "rate"),
    [
        ([3, 2, 1], [], None),
        ([2, 2], [], None),
        ([2, 1], [], 1),
        ([2, 2], ["eval.score=eval/g/win_rate"], 0),
        ([3, 1, 1], ["env.sides={us:[p_0,p_1],them:[p_2]}", "policies.p_2={type:random}"], 1),
        ([3, 1, 1], ["env.sides={all:g}"], None),
    ],
)
def test_a_win_rate_is_logged_only_against_a_known_rival(prizes, overrides, rate):
    config = race({f"p_{n}": prize for n, prize in enumerate(prizes)})
    last = shapewright.run(config, "policies.p_1={type:random}", *overrides).metrics[-1]
    assert last.get("g/win_rate") == last.get("eval/g/win_rate") == rate


@pytest.mark.trains
@pytest.mark.parametrize(("is_individual", "team_return"), [(False, 2), (True, None)])
def test_rewards_that_agree_are_a_teams_unless_the_config_says_not(is_individual, team_return):
    result = shapewright.run(race({"p_0": 2, "p_1": 2}), f"env.individual_rewards={is_individual}")
    assert result.metrics[-1].get("eval/g/team_return") == team_return


def test_a_side_without_an_outcome_takes_it_from_the_others():
    outcomes = np.array([[2, nan, nan], [-1, -1, nan], [-1, nan, nan], [nan, nan, nan]])
    took_part = np.array([[1, 1, 1]] * 3 + [[1, 1, 0]], bool)
    expected = [[1, -1, -1], [-1, -1, 1], [-1, 0, 0], [0, 0, nan]]
    np.testing.assert_array_equal(results_by_outcome(outcomes, took_part), expected)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["env.sides={}"], "has no side"),
        (["env.sides={a:[],b:[p_1]}"], "has no agents"),
        (["env.sides={a:[p_0],b:[p_0]}"], "is on both"),
        (["env.sides={a:[p_0,p_1,p_2],b:[p_3,p_4]}"], "names 5 agents"),
        (["env.sides={a:[p_0],b:[q_0]}", "env.groups.g=p_*"], "is no group"),
        (["env.sides={a:g}", SELF_PLAY], "needs two sides"),
        ([PAIRS, "algorithm=vdn", "~algorithm.lr"], "adds up the rewards"),
    ],
)
def test_sides_that_cannot_be_right_are_refused(overrides, words):
    assert words in only(checked(doubles(), *overrides)).message


@pytest.mark.trains
@pytest.mark.parametrize(
    ("sides", "words"),
    [
        ("{a:[p_0,p_1],b:[p_2,p_9]}", "no agent `p_9`"),
        ("{a:[p_0],b:[p_1]}", "`p_2` is on no side"),
        ("{a:'p_*',b:[p_1]}", "`p_1` is on both"),
    ],
)
def test_the_run_refuses_sides_that_do_not_fit_the_envs_agents(sides, words):
    with pytest.raises(Fault, match=words):
        shapewright.run(doubles(), f"env.sides={sides}")
