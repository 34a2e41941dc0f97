"""Envs with PyMARL's interface."""

import numpy as np
import pytest

import shapewright
from battle_envs import Skirmish
from experiments import first_batch, only, written
from shapewright import Fault


def skirmish(target="Skirmish", time_limit="auto", **args):
    mask, state = {"kind": "binary", "shape": [2]}, {"kind": "continuous", "shape": [4]}
    team = {"observation": {"kind": "continuous", "shape": [2]}, "action_mask": mask}
    env = {"library": "smac", "target": f"battle_envs.{target}", "args": args}
    return {
        "agents": {"team": 3},
        "env": env | {"time_limit": time_limit},
        "specs": {"team": team | {"action": {"kind": "categorical", "n": 2}}, "state": state},
        "collector": {"num_envs": 2, "frames_per_batch": 10, "total_frames": 10},
        "logger": {"mode": "disabled"},
    }


@pytest.mark.trains
@pytest.mark.parametrize(
    ("config", "step", "flag"),
    [
        (skirmish(), 4, "truncated"),
        (skirmish(flags_limit=False), 4, "truncated"),
        (skirmish(wins_at=3), 2, "terminated"),
        (skirmish(wins_at=5), 4, "terminated"),
        (skirmish(wins_at=3, says=True), 2, "truncated"),
        (skirmish(time_limit=None), 4, "terminated"),
        (skirmish(time_limit=None, flags_limit=False), 4, "terminated"),
        (skirmish(time_limit=2), 4, "truncated"),
        (skirmish("Gymnasiumlike"), 4, "truncated"),
        (skirmish("Gymnasiumlike", wins_at=3), 2, "terminated"),
    ],
)
def test_the_episode_limit_is_a_truncation_and_a_win_a_termination(config, step, flag):
    after = first_batch(config)["next"]
    assert after["done"][0, :, 0].tolist() == [t == step for t in range(5)]
    for name in ("terminated", "truncated"):
        assert after["team", name][:, step].unique().tolist() == [name == flag]
    assert after["state"][0, step].tolist() == [step + 1] * 4


@pytest.mark.trains
def test_a_game_of_one_step_terminates():
    after = first_batch(skirmish(limit=1))["next", "team"]
    assert (after["terminated"].all(), after["truncated"].any()) == (True, False)


@pytest.mark.trains
def test_a_reset_that_takes_a_seed_gets_the_runs():
    first, again, other = (
        first_batch(skirmish("Seeded") | {"seed": seed})["team", "observation"]
        for seed in (1, 1, 2)
    )
    assert (first.equal(again), first.equal(other)) == (True, False)


@pytest.mark.trains
def test_a_dead_unit_only_waits_and_earns_the_teams_reward():
    batch = first_batch(skirmish())
    actions, rewards = batch["team", "action"], batch["next", "team", "reward"][..., 0]
    assert not actions[:, 2:, 0].any()
    assert rewards[:, 2:].any()
    assert (rewards == actions.sum(-1, keepdim=True)).all()


@pytest.mark.trains
def test_probe_writes_a_file_that_trains_and_whose_policy_acts_in_the_plain_env():
    probed = shapewright.probe("battle_envs.Skirmish", "wins_at=4")
    assert (probed.diagnostics, "library: smac" in probed.yaml) == ((), True)
    words = "collector={frames_per_batch:256,total_frames:1024}", "algorithm={lr:0.02,gamma:0}"
    result = shapewright.run(written(probed.yaml), *words, "logger=none", "env.outcome=battle_won")
    assert (result.score, result.metrics[-1]["eval/agents/win_rate"]) == (10, 1)
    (env := Skirmish(wins_at=4)).reset()
    act = shapewright.load(result.folder).start(env)
    assert [env.step(act())[0] for _ in range(4)] == [3, 3, 2, 2]


@pytest.mark.trains
@pytest.mark.parametrize(
    ("method", "result", "text"),
    [
        ("get_env_info", {"n_agents": 3}, "returned no `n_actions`"),
        ("get_obs", [np.zeros(2)], "one row for each of 3 agents"),
        ("step", (0.0, False), "did not return `reward, terminated, info`"),
    ],
)
def test_an_env_that_breaks_the_interface_is_told_how(method, result, text, monkeypatch):
    monkeypatch.setattr(Skirmish, method, lambda *_: result)
    with pytest.raises(Fault, match=text):
        first_batch(skirmish())


@pytest.mark.slow
def test_probe_points_an_unknown_interface_to_wrappers_and_array_envs():
    with pytest.raises(Fault) as caught:
        shapewright.probe("battle_envs.Stranger")
    assert all(word in only(caught.value).help for word in ("env.wrappers", "arrays"))
