from functools import partial
from types import SimpleNamespace

import pytest
import torch

from shapewright import Fault
from shapewright.learning.adam import step_quickly
from shapewright.learning.context import Progress
from shapewright.runtime import Optimiser


def descending(frames=10, **options):
    """Two networks of one weight, which is 0, and plain gradient descent at a rate of 1."""
    networks = [torch.nn.ParameterList([torch.zeros(())]) for _ in range(2)]
    context = SimpleNamespace(group="team", progress=Progress(40, 10, frames))
    sgd = partial(torch.optim.SGD, lr=1)
    return Optimiser(context, sgd, networks, **options), *(each[0] for each in networks)


def test_only_losses_are_minimised_and_each_network_is_clipped_on_its_own():
    optimiser, actor, critic = descending(max_grad_norm=2)
    for _ in range(2):
        optimiser.step({"loss_actor": actor, "loss_critic": 100 * critic, "entropy": 9 * actor})
    assert [actor.item(), critic.item()] == pytest.approx([-2, -4])


@pytest.mark.parametrize(("frames", "rate"), [(10, 1), (20, 0.75), (40, 0.25)])
def test_an_annealed_rate_falls_in_a_straight_line(frames, rate):
    optimiser, actor, _ = descending(frames, max_grad_norm=2, schedule="linear")
    optimiser.step({"loss_actor": actor})
    assert actor.item() == -rate


@pytest.mark.parametrize("number", [torch.nan, torch.inf])
def test_a_loss_that_is_not_finite_is_named_and_changes_no_weight(number):
    optimiser, actor, critic = descending(max_grad_norm=2)
    with pytest.raises(Fault, match=f"`team/loss_critic` is {number} after 10 frames"):
        optimiser.step({"loss_actor": actor, "loss_critic": (critic + 1) * number})
    assert [actor.item(), critic.item()] == [0, 0]


def test_a_gradient_that_is_not_finite_changes_no_weight_either():
    optimiser, actor, critic = descending(max_grad_norm=2)
    with pytest.raises(Fault, match="`team/grad_norm` is inf"):
        optimiser.step({"loss_actor": actor, "loss_critic": critic.sqrt()})
    assert [actor.item(), critic.item()] == [0, 0]


def test_each_parameter_group_is_annealed_from_its_own_rate():
    weights = torch.nn.ParameterList([torch.zeros(()), torch.zeros(())])
    context = SimpleNamespace(group="team", progress=Progress(40, 10, 30))

    def make(both):
        return torch.optim.SGD([{"params": both[:1], "lr": 0.5}, {"params": both[1:]}], lr=1)

    Optimiser(context, make, [weights], max_grad_norm=9, schedule="linear").step(
        {"loss_": sum(weights)}
    )
    assert [each.item() for each in weights] == [-0.25, -0.5]


def test_each_agents_own_copy_is_clipped_on_its_own():
    network = torch.nn.Module()
    network.copies = torch.nn.ModuleList(torch.nn.ParameterList([torch.zeros(())]) for _ in "ab")
    context = SimpleNamespace(group="team", progress=Progress(40, 10))
    quiet, loud = network.parameters()
    sgd = partial(torch.optim.SGD, lr=1)
    Optimiser(context, sgd, [network], max_grad_norm=2).step({"loss_": quiet + 1000 * loud})
    assert [quiet.item(), loud.item()] == pytest.approx([-1, -2])


@pytest.mark.parametrize(
    "options",
    [{}, {"betas": (0.5, 0.9), "eps": 0.01}, {"maximize": True}, {"weight_decay": 0.1}],
    ids=str,
)
def test_adam_takes_exactly_the_steps_of_torch(options):
    def trained(step):
        weights = [torch.ones(3, requires_grad=True) for _ in range(3)]
        groups = [{"params": weights[:2]}, {"params": weights[2:], "lr": 0.3}]
        adam = torch.optim.Adam(groups, lr=0.1, fused=True, **options)
        for used in [(0, 2), (0, 2), (0, 1, 2), (0, 1, 2), (1, 2), (0,), (0, 1, 2)]:
            adam.zero_grad()
            sum((weights[index] * torch.arange(3)).sin().sum() for index in used).backward()
            step(adam)
        return weights, adam.state_dict()["state"]

    torch.testing.assert_close(
        trained(step_quickly), trained(torch.optim.Adam.step), rtol=0, atol=0
    )
