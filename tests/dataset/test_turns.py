"""Turn-based data that holds only the mover's rows."""

import itertools

import numpy as np
import pytest
import torch

import shapewright
from acting import act
from datasets import SPECS, frames_of, listed, offline, opened, saved, step
from experiments import box, checked, discrete, only, training

TURNS = "env.turn_based=true"
PAIR = offline(agents={"team": 2})


def game(movers, *, ending="terminateds", as_rllib=False, eps_id=7):
    """A row for each letter. An agent sees the number of the move, and at the end their count."""
    rows = []
    for t, agent in enumerate(movers):
        then = (movers + agent).index(agent, t + 1)
        flags = {"terminateds": False, "truncateds": False, ending: then == len(movers)}
        row = step(t, new_obs=[then, 0], actions=1, rewards=t + 1, eps_id=eps_id, **flags)
        row |= {"agent_id": agent, "agent_index": list(dict.fromkeys(movers)).index(agent)}
        rows.append(row | {"t": then - 1 if as_rllib else t})
    return sorted(rows, key=lambda row: row["agent_id"])


def test_a_frame_is_a_move_and_the_others_wait():
    saved(*game("ababa"))
    frames = frames_of(PAIR, TURNS)
    assert frames["team.acting"].tolist() == [[1, 0], [0, 1], [1, 0], [0, 1], [1, 0]]
    assert frames["next.team.acting"].tolist() == [[0, 1], [1, 0], [0, 1], [1, 0], [0, 0]]
    assert frames["team.mask"].tolist() == [[1, 1]] * 4 + [[1, 0]]
    assert frames["team.observation"][..., 0].T.tolist() == [[0, 2, 2, 4, 4], [1, 1, 3, 3, 5]]
    assert frames["next.team.observation"][..., 0].T.tolist() == [[2, 2, 4, 4, 5], [1, 3, 3, 5, 0]]
    assert frames["next.team.reward"][..., 0].T.tolist() == [[1, 0, 3, 0, 5], [0, 2, 0, 4, 0]]
    assert frames["team.action"].T.tolist() == [[1, 0, 1, 0, 1], [0, 1, 0, 1, 0]]
    assert frames["next.team.terminated"][..., 0].T.tolist() == [[0, 0, 0, 0, 1], [0, 0, 0, 1, 1]]
    assert frames["next.done"].ravel().tolist() == [0, 0, 0, 0, 1]


@pytest.mark.parametrize("movers", ["ab", "ba", "abab", "babab", "abba", "abbbaab", "cabcab"])
@pytest.mark.parametrize("ending", ["terminateds", "truncateds"])
def test_rllibs_way_to_count_gives_the_same_unbroken_episodes(movers, ending):
    config, found = offline(agents={"team": len(set(movers))}), []
    for as_rllib in (False, True):
        saved(
            *[r for n in (7, 8) for r in game(movers, ending=ending, as_rllib=as_rllib, eps_id=n)]
        )
        found.append(listed(frames_of(config, TURNS)))
        with opened(config, TURNS) as data:
            assert data.runs().tolist() == [0, len(movers)]
    assert found[0] == found[1]
    assert np.argmax(found[0]["team.acting"], 1).tolist() == ["abc".index(a) for a in movers] * 2


def test_all_are_truncated_at_the_last_frame():
    saved(*game("aba", ending="truncateds"))
    frames = frames_of(PAIR, TURNS)
    assert frames["next.team.truncated"][..., 0].tolist() == [[0, 0], [0, 0], [1, 1]]
    assert frames["next.team.observation"][-1, :, 0].tolist() == [3, 3]
    assert frames["next.team.mask"].all()


def test_where_the_data_stops_early_everybody_is_next_on_turn():
    saved(*[row for row in game("ababab") if row["t"] < 3], *game("a", eps_id=8))
    frames = frames_of(PAIR, TURNS)
    assert frames["next.team.acting"][2].all()
    assert frames["next.team.observation"][2, :, 0].tolist() == [4, 3]
    assert frames["team.mask"].tolist() == [[1, 1]] * 3 + [[1, 0]]


def test_groups_take_turns_and_the_state_is_the_movers():
    def whole(row):
        return row | {
            "state": row["obs"],
            "new_state": row["new_obs"],
            "policy_id": row["agent_id"],
        }

    config = offline(SPECS | {"state": box(2)}, agents={"a": 1, "b": 1})
    saved(*map(whole, game("baba")))
    frames = frames_of(config, TURNS)
    assert frames["a.acting"].ravel().tolist() == [0, 1, 0, 1]
    assert frames["state"][:, 0].tolist() == [0, 1, 2, 3]
    assert frames["next.state"][:, 0].tolist() == [1, 2, 3, 4]
    saved(*[whole(row) | {"new_state": [9, 9]} for row in game("baba")])
    assert "line 1: `new_state` is the `state` of neither" in only(checked(config, TURNS)).message


def test_a_lone_agent_is_always_on_turn():
    saved(*game("aaa"))
    frames = frames_of(offline(), TURNS)
    assert frames["team.acting"].all()
    assert frames["next.team.acting"].ravel().tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("movers", "change", "message"),
    [
        ("abab", lambda row: {"t": row["t"] // 2}, "also moves at `t` 0, so the order of moves is"),
        ("aba", lambda row: {"t": row["t"] // 2}, "the order of moves is not known"),
        ("ab", lambda row: {"t": 0}, "the order of moves is not known"),
        ("ab", lambda row: {"t": 1, "agent_index": 0}, "the order of moves is not known"),
        ("abab", lambda row: {"new_obs": [row["t"] + 1, 0]}, "line 1: `new_obs`, or its mask, is"),
        ("abab", lambda row: {"terminateds": True}, "line 2: the agent moves, though it is done"),
        ("ab", lambda row: {"acting": True}, "the column `new_acting` is missing"),
        (
            "ab",
            lambda row: {} if row["t"] else {"acting": True, "new_acting": False},
            "line 2: the column `acting` is missing, which other rows",
        ),
    ],
    ids=range(8),
)
def test_rows_that_make_no_game_are_refused_with_the_cause(movers, change, message):
    saved(*[row | change(row) for row in game(movers)])
    assert message in only(checked(PAIR, TURNS)).message


def test_turns_that_are_not_declared_get_a_warning():
    saved(*game("abab"))
    report = checked(PAIR)
    assert report.ok
    assert "seem to take turns" in only(report).message
    assert not checked(PAIR, TURNS).diagnostics


def test_a_movers_next_observation_is_derived_only_if_the_game_is_played_out():
    saved(*game("abab"))
    expected = frames_of(PAIR, TURNS)["next.team.observation"][:2]
    derived = ["algorithm.type=cql", "dataset.ignore_columns=[new_obs]"]
    found = frames_of(PAIR, TURNS, *derived)["next.team.observation"][:2]
    assert found.tolist() == expected.tolist()
    assert "seem to take turns" in only(report := checked(PAIR, *derived)).message
    assert not report.ok
    saved(*game("abab")[:3])
    message = only(checked(PAIR, TURNS, *derived)).message
    assert "neither terminates nor has a next row" in message


@pytest.mark.trains
def test_frames_cannot_be_stacked_but_may_be_normalised_and_limited():
    saved(*game("abab"))
    with pytest.raises(shapewright.Fault, match="needs what an agent sees while it waits"):
        training(PAIR, TURNS, "transforms=[{type:stack_frames,n:2}]").__enter__()
    with training(PAIR, TURNS, "transforms=[{type:normalize},{type:step_limit,steps:9}]") as run:
        assert run.source.buffers[0].contents()["team", "acting"].sum() == 4


@pytest.mark.trains
@pytest.mark.parametrize("declared", [[TURNS], []], ids=["declared", "undeclared"])
@pytest.mark.parametrize("algorithm", ["bc", "crr", "cql"])
def test_a_reward_at_the_next_turn_decides_a_move(algorithm, declared):
    """`a` gets 0.3 at once for action 0, or 1 at its next turn for action 1. `b` is paid for 0."""
    rows, plays = [], [(1, 0)] if algorithm == "bc" else itertools.product(range(2), repeat=2)
    for number, (first, reply) in enumerate(list(plays) * 8):
        moves = [
            {"agent_id": "a", "obs": 0, "new_obs": 2 + first, "actions": first},
            {"agent_id": "b", "obs": 1, "new_obs": 1, "actions": reply, "dones": True},
            {"agent_id": "a", "obs": 2 + first, "new_obs": 0, "actions": reply, "dones": True},
        ]
        for t, reward in enumerate([0.3 * (1 - first), 1 - reply, first]):
            rows.append(step(t, eps_id=number, rewards=reward, **moves[t]))
    saved(*rows)
    specs = {"observation": discrete(4), "action": discrete(2)}
    config = offline(specs, agents={"team": 2}, algorithm=algorithm, updates=300, held_out=0)
    quick = ["model.hidden=[32]", "algorithm.lr=5e-3", *["algorithm.tau=0.1"] * (algorithm != "bc")]
    with training(config, *quick, *declared) as run:
        list(run.train())
        best = act(run.learners.policy, run.source.buffers[0].contents()[0, :2].exclude("next"))
    assert torch.diagonal(best["team", "action"]).tolist() == [1, 0]
