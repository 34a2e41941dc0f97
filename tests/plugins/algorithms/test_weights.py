import torch
from torch import nn

from shapewright_plugins.algorithms.off_policy.weights import (
    TargetNetworks,
    each_member,
    frozen,
    stacked,
)


def normalising():
    return nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))


def test_a_target_begins_as_its_network_and_trails_it_with_its_counters_whole():
    network, targets = normalising(), TargetNetworks(tau=0.25)
    chance = torch.get_rng_state()
    target = targets.of(network, normalising)
    assert torch.equal(torch.get_rng_state(), chance)
    assert [each.requires_grad for each in target.parameters()] == [False] * 4
    torch.testing.assert_close(dict(target.state_dict()), dict(network.state_dict()))

    before = network[0].weight.detach().clone()
    network[0].weight.data.add_(4)
    network(torch.ones(3, 2))
    targets.update()
    torch.testing.assert_close(target[0].weight, before + 1)
    assert target[1].num_batches_tracked == 1


def test_stacked_networks_give_their_members_outputs_and_gradients():
    members, inputs = [nn.Linear(2, 1) for _ in range(2)], torch.tensor([[1.0, 2]])
    expected = torch.stack([each(inputs) for each in members]).detach()
    outputs = each_member(ensemble := stacked(members), inputs)
    torch.testing.assert_close(outputs, expected)
    outputs[1].backward()
    assert ensemble.weight.grad.tolist() == [[[0, 0]], [[1, 2]]]


def test_a_frozen_network_passes_gradients_on_and_is_afterwards_as_it_was():
    network, inputs = nn.Linear(2, 1), torch.ones(2, requires_grad=True)
    network.bias.requires_grad_(False)
    with frozen(network):
        outputs = network(inputs)
    outputs.backward()
    assert network.weight.grad is None
    torch.testing.assert_close(inputs.grad, network.weight[0])
    assert (network.weight.requires_grad, network.bias.requires_grad) == (True, False)
