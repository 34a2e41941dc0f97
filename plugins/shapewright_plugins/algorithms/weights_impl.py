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
Weights = Mapping[str, nn.Module | nn.Parameter]
"""By the dotted names that checkpoints have. Only a target network's starts with `target_`."""


class TargetNetworks:
    """Makes copies that trail their networks: each `update` moves them the share `tau` there."""

    def __init__(self, tau: float) -> None:
        self._tau = tau
        self._pairs: list[tuple[Tensor, Tensor]] = []

    def of(self, network: M, make: Callable[[], M]) -> M:
        """Returns a network's target, from `make`, since not every module can be copied."""
        with randomness.isolated():
            target = make().requires_grad_(False)
        own = _tensors(target)
        for name, tensor in _tensors(network).items():
            self._pairs.append((own[name].copy_(tensor.detach()), tensor.detach()))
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


def each_member(ensemble: nn.Module, *inputs: Any, **options: Any) -> Tensor:
    """Returns the `[member, ...]` outputs of `stacked` networks. For two, `vmap` is slower."""
    tensors = _tensors(ensemble)
    members = (dict(zip(tensors, own, strict=True)) for own in zip(*tensors.values(), strict=True))
    return torch.stack([functional_call(ensemble, each, inputs, options) for each in members])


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
