"""A weight that a learner adds is trained and saved, or the run stops.

Its gradient is constant, so each of an iteration's two Adam steps moves it by the learning rate.
"""

import pytest
import torch

import shapewright
from experiments import clock, only, plan_of, training
from pretend_cuda import pretend_cuda
from shapewright.learning.trainer import Trainer
from shapewright.tracking import Sink

pytestmark = pytest.mark.trains


def config(held):
    learner = {"learner": "user_learners.WithExtraWeight", "args": {"held": held}}
    return clock(sections={"algorithm": {"lr": 0.125, "epochs": 2, **learner}})


def extra_losses(metrics):
    return pytest.approx([iteration["team/loss_extra"] for iteration in metrics], abs=1e-4)


@pytest.mark.parametrize(
    "held", ["module", "parameter", "tensor", "nested", "actor", "own optimiser"]
)
def test_it_is_trained_once_in_each_update_and_resumes(held):
    with training(config(held)) as run:
        first, saved = next(run.train()), run.state_dict()
    with Trainer(plan_of(config(held), "collector.total_frames=20"), Sink(), saved=saved) as run:
        assert extra_losses([first, next(run.train())]) == [0.9375, 0.6875]


@pytest.mark.parametrize("held", ["module", "tensor", "actor"])
def test_it_is_moved_to_the_device(held):
    with pretend_cuda(), training(config(held), "device=cuda") as run:
        assert extra_losses(run.train()) == [0.9375]
        assert run.learners["team"].weight_of().is_cuda


def test_a_checkpoint_without_it_resumes_with_its_initial_value():
    with training(clock(sections={"algorithm": {"lr": 0.125, "epochs": 2}})) as run:
        next(run.train())
        saved = run.state_dict()
    plan = plan_of(config("module"), "collector.total_frames=20")
    with Trainer(plan, Sink(), saved=saved) as run:
        assert extra_losses(run.train()) == [0.9375]


@pytest.mark.parametrize(
    ("held", "named"),
    [
        ("global", "a weight of shape [1]"),
        ("closure", "a weight of shape [1]"),
        ("late", "`extra`"),
    ],
)
def test_a_weight_that_nothing_trains_stops_the_run(held, named):
    with (
        pytest.raises(shapewright.Fault) as raised,
        training(config(held), "collector.total_frames=20") as run,
    ):
        list(run.train())
    fault = only(raised.value)
    assert (fault.code, fault.key, fault.severity) == ("S704", "algorithm.learner", "error")
    assert fault.message.startswith(f"{named} gets a gradient")


def test_an_input_that_takes_a_gradient_is_no_weight():
    with training(config("input")) as run:
        assert extra_losses(run.train()) == [1]


def test_a_module_from_build_is_trained_and_drops_out_only_under_a_gradient():
    algorithm = {"learner": "user_learners.WithHead", "args": {"dropout": 0.5}, "updates": 1}
    with training(clock(sections={"algorithm": algorithm}), "algorithm=iql") as run:
        head, inputs = run.learners["team"].extra, torch.ones(1)
        before = head[0].bias.clone()
        next(run.train())
    assert (head[0].bias - before).abs().max().item() == pytest.approx(1e-3, rel=1e-2)
    assert not head(inputs).all()
    with torch.no_grad():
        assert head(inputs).all()
