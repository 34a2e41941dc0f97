"""Rewards that agents learn from, and that no logged return includes."""

import pytest
import torch

import shapewright
from experiments import box, checked, discrete, echo, first_batch, only, training
from shapewright import Fault


def config(**options):
    """Episodes have three steps, and each step's info has its number as `t`."""
    return echo({"observation": box(2), "action": discrete(2)}, steps=3, **options)


def collected(*overrides):
    with training(config(), "collector.total_frames=24", *overrides) as run:
        lines = [(line, run.source.batch["next", "team", "reward"]) for line in run.train()]
    return [line["team/return"] for line, _ in lines], torch.stack([r for _, r in lines])


@pytest.mark.trains
@pytest.mark.parametrize(
    ("entry", "weights"), [("{weight:2,until:12}", [2, 1, 0, 0]), ("{weight:-1}", [-1] * 4)]
)
def test_shaping_adds_a_falling_weight_times_the_info_and_changes_no_return(entry, weights):
    (returns, plain), (shaped_returns, shaped) = (
        collected(),
        collected(f"env.shaping={{t:{entry}}}"),
    )
    expected = torch.tensor(weights).outer(torch.tensor([1.0, 2, 3]))
    torch.testing.assert_close(shaped - plain, expected[:, None, :, None, None].expand_as(plain))
    assert shaped_returns == returns


@pytest.mark.trains
def test_evaluation_and_rollouts_have_the_envs_own_rewards():
    result = shapewright.run(config(), "env.shaping={t:{weight:100}}", "eval.episodes=2")
    assert result.score < 3
    assert shapewright.rollout(result.folder, episodes=1)[0]["next", "team", "reward"].max() < 1


@pytest.mark.trains
def test_a_key_that_no_info_has_is_reported():
    with pytest.warns(UserWarning, match="no `info` has had `shaped`"):
        shapewright.run(config(), "env.shaping={shaped:{}}")


def test_shaping_beside_a_dataset_is_reported():
    report = checked(None, "experiment=offline", "env.shaping={t:{weight:1}}")
    assert only(report).key == "env.shaping.t"


def test_team_reward_is_refused_for_a_group_with_both_sides():
    report = checked(None, "env=tictactoe", "transforms=[{type:team_reward}]")
    assert (only(report).code, "transforms.0" in only(report).keys) == ("S305", True)


@pytest.mark.trains
@pytest.mark.parametrize(("reduce", "factor"), [("sum", 1), ("mean", 0.5)])
def test_team_reward_gives_every_agent_the_total(reduce, factor):
    own = first_batch(config())["next", "team", "reward"]
    shared = first_batch(config(transforms=[{"type": "team_reward", "reduce": reduce}]))
    expected = factor * own.sum(-2, keepdim=True).expand_as(own)
    torch.testing.assert_close(shared["next", "team", "reward"], expected)


@pytest.mark.trains
@pytest.mark.parametrize(
    ("package", "text"), [("numpy", "needs `numpy` 0.1, but"), ("no-such", "is not installed")]
)
def test_an_env_is_not_built_with_another_version_than_it_requires(package, text):
    with pytest.raises(Fault, match=text):
        first_batch(config(), f"env.requires={{{package}:'0.1'}}")
