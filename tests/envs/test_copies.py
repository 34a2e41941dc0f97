"""Copies of an env that ignores the seed of `reset`."""

import warnings

import numpy as np
import pytest

import shapewright
from experiments import box, discrete, experiment, first_batch, written

pytestmark = pytest.mark.trains


def ignoring(source):
    specs = {"observation": box(2), "action": discrete(3)}
    config = experiment("", specs, agents=1, envs=4, steps=3)
    env = {"library": "gymnasium", "target": "habit_envs.IgnoresSeed", "args": {"source": source}}
    return config | {"env": env}


def rewards(source, *overrides):
    return first_batch(ignoring(source), *overrides)["next", "team", "reward"].flatten().tolist()


@pytest.mark.parametrize("source", ["numpy", "python", "global", "hidden"])
def test_the_copies_play_different_episodes_that_follow_from_the_runs_seed(source):
    found = rewards(source)
    assert len(set(found)) == 12
    assert rewards(source) == found
    assert not set(rewards(source, "seed=1")) & set(found)


def test_workers_give_the_same_episodes():
    assert rewards("numpy", "collector.workers=2") == rewards("numpy")


def test_the_envs_generators_can_be_left_alone():
    assert len(set(rewards("numpy", "env.reseed=false"))) == 3


def evaluated(source):
    """Returns the mean return of four episodes, and the run's warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = shapewright.run(written(ignoring(source)), "eval.episodes=4")
    messages = [str(warning.message) for warning in caught if "S512" in str(warning.message)]
    return result.metrics[-1]["eval/team/return"], messages


def test_evaluation_gives_what_a_plain_loop_over_one_env_gives():
    assert evaluated("numpy") == (pytest.approx(np.random.default_rng(0).random(4).mean()), [])


def test_copies_that_cannot_be_made_to_differ_bring_a_warning_and_are_not_all_scored():
    score, (message,) = evaluated("levels")
    assert score == 0.375
    assert "its copies play the same episodes" in message


@pytest.mark.parametrize(("source", "score"), [("hidden levels", 0.375), ("constant", 0.5)])
def test_an_env_that_always_starts_alike_is_scored_as_by_a_plain_loop(source, score):
    assert evaluated(source) == (score, [])
