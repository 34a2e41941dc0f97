"""A run says why it is not learning, and logs what shows it."""

import warnings
from pathlib import Path

import pytest
import torch
from tensordict import TensorDict

import shapewright
from ailing_envs import signs
from experiments import plan_of, written
from shapewright.learning.health import HealthMonitor
from shapewright.learning.learners import load_learners
from shapewright_plugins.algorithms.ppo.learner import explained_variance

SCALING = (
    "{type:torchrl,target:RewardScaling,output:{},args:{loc:0,scale:1e-4,in_keys:[team.reward]}}"
)
ALGORITHMS = {
    "ppo": ["algorithm=ippo"],
    "qmix": ["algorithm=qmix", "algorithm.updates=32", "algorithm.warmup_frames=0"],
}


def run(*overrides, frames=1200):
    with warnings.catch_warnings(action="ignore"):
        return shapewright.run(signs(frames, scale=1, is_blind=False), *overrides)


def codes(result):
    return [warning.code for warning in result.warnings]


@pytest.mark.trains
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("env.args.scale=0", "S801"),
        ("env.args.scale=1e4", "S802"),
        ("env.args.scale=1e-4", "S802"),
        ("env.args.is_blind=true", "S803"),
        ("algorithm.lr=0.3", "S806"),
    ],
)
def test_each_fault_is_diagnosed_once(algorithm, fault, code):
    found = codes(run(*ALGORITHMS[algorithm], fault))
    assert found.count(code) == 1
    assert set(found) <= {code, *(["S804", "S805"] if code == "S806" else [])}


@pytest.mark.trains
@pytest.mark.parametrize(
    ("algorithm", "remedy"),
    [
        ("ppo", "algorithm.normalize_values=true"),
        ("qmix", "algorithm.normalize_rewards=true"),
        ("ppo", f"transforms=[{SCALING}]"),
        ("qmix", f"buffer.transforms=[{SCALING}]"),
        ("ppo", "ignore_warnings=[S802]"),
    ],
)
def test_a_remedy_ends_the_warning(algorithm, remedy):
    assert not codes(run(*ALGORITHMS[algorithm], "env.args.scale=1e4", remedy))


@pytest.mark.trains
def test_a_run_that_learns_until_it_is_deterministic_has_no_warning():
    result = run("algorithm={lr:0.02,entropy_coeff:0,gamma:0}", frames=8000)
    assert result.score > 9
    assert not codes(result)
    assert result.metrics[-1]["team/grad_norm"] > 0


@pytest.mark.trains
def test_q_values_and_td_errors_are_in_the_rewards_units():
    options = "algorithm={gamma:0,lr:0.01,updates:150,warmup_frames:0}"
    last = run("algorithm=iql", options, "env.args={scale:0,level:3}").metrics[-1]
    assert last["team/q_mean"] == pytest.approx(3, abs=0.05)
    assert 0 < last["team/td_error"] < 0.1


@pytest.mark.trains
@pytest.mark.usefixtures("without_figures")
def test_the_summary_and_the_report_repeat_a_warning_and_a_resume_does_not(cli):
    status, printed = cli(written(signs(1200, scale=1e4)), "hydra.run.dir=run")
    assert (status, printed.count("warning[S802]")) == (0, 2)
    assert "warning[S802]" in printed.partition("Trained for")[2]
    assert cli("resume", "run", "collector.total_frames=2400")[1].count("warning[S802]") == 1
    assert "warning[S802] in run: the rewards of `team` are badly" in cli("report", "run")[1]
    assert "normalize_values=true" in Path("run/report.html").read_text().partition("Warnings")[2]


@pytest.mark.trains
def test_what_a_run_has_seen_survives_a_resume():
    config = signs(1200, scale=0, is_blind=True)
    stopped = shapewright.run(config, callback=lambda line: line["frames"] == 800)
    with pytest.warns(UserWarning, match="S80[13]"):
        assert codes(shapewright.resume(stopped.folder)) == ["S803", "S801"]


def test_explained_variance_leaves_out_the_dead():
    targets, values = torch.tensor([0.0, 4, 99]), torch.tensor([1.0, 3, 0])
    alive = torch.tensor([True, True, False])
    assert explained_variance(values[:, None], targets[:, None], alive) == 0.75
    assert explained_variance(values[:, None], torch.ones(3, 1), alive) == 0


def warnings_of(lines, *overrides):
    """Shows a monitor these metrics, beside batches whose rewards are all 1."""
    found = []
    learners = load_learners(plan_of(signs(40000), *overrides), None, found.append)
    monitor, ones = HealthMonitor(learners), torch.ones(4, 100, 2, 1)
    tensors = {"team": {"mask": ones[..., 0] > 0}, "next": {"team": {"reward": ones}}}
    for line in lines:
        learners.progress.frames += 400
        metrics = {f"team/{name}": value for name, value in line.items()}
        monitor.observe_update(metrics, TensorDict(tensors, [4, 100]))
    return [warning.code for warning in found]


@pytest.mark.parametrize(
    ("returns", "found"),
    [([3, 3, 3, 3, 3], ["S804"]), ([3, 9, 4, 4, 4], ["S804"]), ([3, 5, 9, 9, 9], [])],
    ids=["never learnt", "fell back", "learnt"],
)
def test_a_low_entropy_is_a_collapse_unless_the_return_has_risen(returns, found):
    entropies = [1.1, 0.5, 0.01, 0.01, 0.01]
    lines = [{"entropy": e, "return": r} for e, r in zip(entropies, returns, strict=True)]
    assert warnings_of(lines) == found


@pytest.mark.parametrize(("value", "found"), [(10, []), (-30, ["S805"]), (30, ["S805"])])
def test_values_diverge_beyond_what_the_rewards_allow(value, found):
    assert warnings_of([{"q_mean": value}], "algorithm=iql", "algorithm.gamma=0.9") == found
