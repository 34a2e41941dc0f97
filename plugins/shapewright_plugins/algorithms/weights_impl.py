"""How off-policy learners hold their weights: target networks, ensembles, and stored names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.func import functional_call

from shapewright.runtime import randomness

M = TypeVar("M", bound=nn.Module)


class TargetNetworks:
    """Makes copies that trail their networks: each `update` moves them the share `tau` there."""

    def __init__(self, tau: float) -> None:
        self._tau = tau
        self._pairs: list[tuple[Tensor, Tensor]] = []

    def of(self, network: M, make: Callable[[], M]) -> M:
        """Returns a network's target, from `make`. Its weights are buffers: none is trained."""
        with randomness.isolated():
            target = make()  # not every module can be copied
        for module in target.modules():
            for name, parameter in list(module.named_parameters(recurse=False)):
                delattr(module, name)
                module.register_buffer(name, parameter.detach())
        for name, tensor in _tensors(network).items():
            source = tensor.detach()
            self._pairs.append((target.get_buffer(name).copy_(source), source))
        return target

    def update(self) -> None:
        for target, source in self._pairs:
            if source.is_floating_point():
                target.lerp_(source, self._tau)
            else:
                target.copy_(source)


def stacked(members: Sequence[M]) -> M:
    """Returns the first of some like networks, now with all their weights along a first axis."""
    for tensors in zip(*(_tensors(each).values() for each in members), strict=True):
        tensors[0].data = torch.stack(tensors).detach()
    return members[0]


def each_member(ensemble: nn.Module, *inputs: Any) -> Tensor:
    """Returns the `[member, ...]` outputs of `stacked` networks. For two, `vmap` is slower."""
    tensors = _tensors(ensemble)
    members = (dict(zip(tensors, own, strict=True)) for own in zip(*tensors.values(), strict=True))
    return torch.stack([functional_call(ensemble, each, inputs) for each in members])


@contextmanager
def frozen(network: nn.Module) -> Iterator[None]:
    """What the network gives within the block sends gradients to its inputs, not to its weights."""
    trained = [each.requires_grad_(False) for each in network.parameters() if each.requires_grad]
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)


def stored_as(parts: Mapping[str, nn.Module | nn.Parameter]) -> nn.Module:
    """Returns one module with the parts under these dotted names, which checkpoints have."""
    root = nn.Module()
    for path, part in parts.items():
        node, (*parents, name) = root, path.split(".")
        for parent in parents:
            node.add_module(parent, nn.Module())
            node = node.get_submodule(parent)
        setattr(node, name, part)
    return root


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(chain(module.named_parameters(), module.named_buffers()))
