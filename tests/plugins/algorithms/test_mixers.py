"""A user's mixer, and what QPLEX and MAT can learn that simpler methods cannot."""

import pytest
import torch

import shapewright
from experiments import box, checked, discrete, echo, only, plan_of, training

pytestmark = pytest.mark.trains
MINE = {"target": "user_methods.Weighted"}


def game(name, *overrides, agent_ids=True):
    """Trains on a matrix game, and returns the greedy payoff."""
    config = echo({"observation": box(1), "action": discrete(3)}, envs=64, steps=4)
    config["env"] = {"library": "arrays", "target": f"user_methods.{name}"}
    config["transforms"] = [{"type": "agent_id"}] * agent_ids
    with training(config, *overrides, "eval={episodes:4,sample:false}") as run:
        return list(run.train())[-1]["eval/team/return"]


@pytest.mark.parametrize(("name", "payoff"), [("qplex", 8), ("qmix", 2)])
def test_under_uniform_exploration_qplex_finds_the_optimum_and_qmix_does_not(name, payoff):
    options = "algorithm={final_epsilon:1,updates:250,lr:3e-3}"
    overrides = [options, "collector.total_frames=1536", "buffer.batch_size=64"]
    assert game("MatrixGame", f"algorithm={name}", *overrides) == payoff


@pytest.mark.parametrize(("name", "payoff"), [("mat", 1), ("mappo", 0)])
def test_mat_tells_two_like_agents_apart_by_the_first_ones_action(name, payoff):
    overrides = [f"algorithm={name}", "algorithm.lr=3e-3", "collector.total_frames=1536"]
    assert game("Opposites", *overrides, agent_ids=False) == payoff


def test_a_mixer_gets_nothing_of_a_dead_agent_or_an_illegal_action():
    specs = {"observation": box(2), "action": discrete(3), "state": discrete(4)}
    config = echo(specs | {"action_mask": {"kind": "binary", "shape": [3]}}, agents=2, envs=1)
    config["algorithm"] = {"type": "q_learning", "mixer": MINE | {"args": {"keeps": True}}}
    with training(config) as run:
        step, mixer = run.source.collector.collect()[:, 0], run.learners["team"].mixer
    step["team", "mask"] = torch.tensor([[True, False]])
    step["team", "action_mask"] = torch.tensor([[[True, True, False]] * 2])
    mixer(torch.tensor([[[1.0, 2, 9], [4, 5, 6]]]), torch.tensor([[1, 1]]), step)
    assert mixer.mix.module.inputs == {"state": (4,)}
    given = [tensor[0].tolist() for tensor in mixer.mix.module.given]
    assert given == [[2, 0], [[1, 2, 1], [0, 0, 0]], [1, 0], [True, False]]


@pytest.mark.parametrize("name", ["qmix", "pqn", "facmac"])
def test_it_is_trained_and_saved(name):
    action = box(2, low=-1, high=1) if name == "facmac" else discrete(3)
    config = echo({"observation": box(2), "action": action}, algorithm={"mixer": MINE})
    with training(config, f"algorithm={name}") as run:
        before = run.learners["team"].snapshot()["networks"]
        list(run.train())
        after = run.learners["team"].snapshot()["networks"]
    key = "mixer.mix.module.weights.weight"
    assert not torch.equal(before[key], after[key])


def test_qplex_passes_the_checks_of_a_users_mixer():
    config = echo({"observation": box(2), "action": discrete(3)}, agents=3)
    assert shapewright.check(config, "algorithm=qplex", build=True).diagnostics == ()


def test_a_secret_among_its_arguments_stays_out_of_the_plan(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    mixer = MINE | {"args": {"keeps": "${oc.env:TOKEN}"}}
    config = echo({"observation": box(2), "action": discrete(3)}, algorithm={"mixer": mixer})
    assert "hunter2" not in plan_of(config, "algorithm=qmix").model_dump_json()


@pytest.mark.parametrize("override", ["buffer.n_step=2", "buffer.sampler=prioritized"])
def test_td_lambda_needs_slices_of_single_steps(override):
    config = echo({"observation": box(2), "action": discrete(3)})
    report = checked(config, "algorithm=qmix", "algorithm.td_lambda=0.5", override)
    assert only(report).key == override.partition("=")[0]
