"""How off-policy learners hold their weights: target networks, ensembles, and stored names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.func import functional_call

from shapewright.backend import randomness

M = TypeVar("M", bound=nn.Module)
Weights = Mapping[str, nn.Module | nn.Parameter]
"""By the dotted names that checkpoints have. Only a target network's starts with `target_`."""


class TargetNetworks:
    """Makes copies that trail their networks: each `update` moves them the share `tau` there."""

    def __init__(self, tau: float) -> None:
        self._tau = tau
        self._pairs: list[tuple[Tensor, Tensor]] = []
        self._with_buffers: list[tuple[nn.Module, nn.Module]] = []
        """Their buffers are looked up at each update, since a module may assign new ones."""

    def of(self, network: M, make: Callable[[], M]) -> M:
        """Returns a network's target, from `make`, since not every module can be copied."""
        with randomness.isolated():
            target = make().requires_grad_(False)
        own = _tensors(target)
        for name, tensor in _tensors(network).items():
            own[name].copy_(tensor.detach())
        self._pairs += [(own[name], weight) for name, weight in network.named_parameters()]
        if any(True for _ in network.buffers()):
            self._with_buffers.append((target, network))
        return target

    @torch.no_grad()
    def update(self) -> None:
        buffers = [
            (target.get_buffer(name), buffer)
            for target, network in self._with_buffers
            for name, buffer in network.named_buffers()
        ]
        for target, source in chain(self._pairs, buffers):
            if source.is_floating_point():
                target.lerp_(source, self._tau)
            else:
                target.copy_(source)


def stacked(members: Sequence[M]) -> M:
    """Returns the first of some like networks, now with all their weights along a first axis."""
    for tensors in zip(*(_tensors(each).values() for each in members), strict=True):
        tensors[0].data = torch.stack(tensors).detach()
    return members[0]


def each_member(ensemble: nn.Module, *inputs: Any, **options: Any) -> Tensor:
    """Returns the `[member, ...]` outputs of `stacked` networks. For two, `vmap` is slower."""
    tensors, outputs = _tensors(ensemble), []
    for given in zip(*tensors.values(), strict=True):
        member = dict(zip(tensors, given, strict=True))
        outputs.append(functional_call(ensemble, member, inputs, options))
        for before, after in zip(given, member.values(), strict=True):
            if after is not before:  # the module assigned a new buffer, which would be lost
                before.data.copy_(after)
    return torch.stack(outputs)


@contextmanager
def frozen(network: nn.Module) -> Iterator[None]:
    """What the network gives within the block sends gradients to its inputs, not to its weights."""
    trained = [each.requires_grad_(False) for each in network.parameters() if each.requires_grad]
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)


def stored_as(parts: Weights) -> nn.Module:
    """Returns one module that has the parts under their names."""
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
