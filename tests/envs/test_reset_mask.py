"""An array env whose `reset` restarts more envs than were chosen."""

from contextlib import closing

import numpy as np
import pytest

import shapewright
from experiments import box, discrete, experiment, first_batch, only, plan_of, written
from shapewright import Fault
from shapewright.backend.trace import Trace
from shapewright.envs.placement import local_vector_env
from shapewright.tracking import Sink


def walks(**args):
    config = experiment("", {"observation": box(2), "action": discrete(2)}, agents=1, envs=4)
    return config | {"env": {"library": "arrays", "target": "array_envs.Walks", "args": args}}


def after_a_partial_reset(config, *overrides):
    plan = plan_of(config, *overrides)
    with closing(local_vector_env(plan, Trace(plan, Sink()))) as env:
        env.reset(np.ones(4, bool), [1, 2, 3, 4])
        env.step({"team": np.ones((4, 1), int)})
        return env.reset(np.array([True, False, False, False]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "args",
    [
        {"restarts": ["clock", "place"]},
        {"restarts": ["clock", "place"], "shows": "noise", "shortest": 1},
        {"restarts": ["clock", "place"], "shortest": 1000},
        {"restarts": ["clock"]},
        {"restarts": ["clock"], "shows": "nothing"},
    ],
)
def test_a_reset_of_envs_that_were_not_chosen_is_an_error(args):
    with pytest.raises(Fault, match="restarts envs that it was not asked to") as raised:
        after_a_partial_reset(walks(**args))
    assert only(raised.value).code == "S512"


@pytest.mark.parametrize("shows", ["state", "noise", "filler", "nothing"])
def test_the_rows_that_were_not_chosen_may_hold_anything(shows):
    assert after_a_partial_reset(walks(shows=shows))["team.mask"].all()


def test_the_check_can_be_skipped():
    shown = after_a_partial_reset(walks(restarts=["clock"]), "env.ignore=[reset_mask]")
    assert shown["team.observation"][:, 0, 0].tolist() == [0, 1, 1, 1]


@pytest.mark.trains
def test_envs_that_always_end_together_need_not_read_the_mask():
    batch = first_batch(walks(restarts=["clock", "place"], spread=0))
    assert batch["team", "observation"][3, :, 0, 0].tolist() == [0, 1, 0, 1, 0]


@pytest.mark.trains
def test_a_run_stops_and_a_sound_env_is_scored_exactly():
    with pytest.raises(Fault, match="restarts envs"):
        shapewright.run(written(walks(restarts=["clock"])))
    result = shapewright.run(written(walks()), "eval.episodes=4")
    assert result.metrics[-1]["eval/team/return"] == 3.5
