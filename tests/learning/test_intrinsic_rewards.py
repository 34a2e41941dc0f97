"""An intrinsic reward is learnt from and logged, and is in no return."""

import pytest

from datasets import recorded
from experiments import clock, only, training
from shapewright import Fault

pytestmark = pytest.mark.trains


def curious(learner, **args):
    algorithm = {"learner": f"user_methods.Curious{learner}", "args": args}
    return clock(steps=3, length=3, dies={"1": 1}, sections={"algorithm": algorithm})


@pytest.mark.parametrize(("name", "learner"), [("ippo", "PpoLearner"), ("vdn", "MixedQLearner")])
def test_the_living_learn_from_it_and_no_return_counts_it(name, learner):
    with training(curious(learner, bonus=0.5), f"algorithm={name}") as run:
        (metrics,) = run.train()
        stored = run.source.buffers[0].contents()
    assert stored["next", "team", "reward"][0, ..., 0].tolist() == [[1.5, 1.5], [1.5, 0], [1.5, 0]]
    assert (metrics["team/intrinsic_reward"], metrics["team/return"]) == (0.5, (3 + 1) / 2)


def test_it_is_in_ppos_targets():
    with training(curious("PpoLearner", bonus=0.5), "algorithm.gamma=0") as run:
        list(run.train())
    assert run.source.batch["team", "value_target"][0, 0, 0].item() == pytest.approx(1.5)


def test_one_that_is_not_finite_stops_the_run_at_its_method():
    with training(curious("PpoLearner", bonus=1e39)) as run, pytest.raises(Fault) as refusal:
        list(run.train())
    assert "def intrinsic_reward" in only(refusal.value).origin.text


def test_an_offline_run_refuses_it():
    recorded(config := curious("PpoLearner"), 1)
    config |= {"collector": {}, "dataset": {"path": "data.json"}}
    config["algorithm"]["learner"] = "user_methods.CuriousBcLearner"
    with pytest.raises(Fault, match="this run has a dataset"), training(config, "algorithm=bc"):
        pass
