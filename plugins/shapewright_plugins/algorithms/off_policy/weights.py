"""Target networks, ensembles and frozen networks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.func import functional_call

from shapewright.runtime import isolated_randomness

M = TypeVar("M", bound=nn.Module)
Weights = Mapping[str, nn.Module | nn.Parameter]
"""A learner's networks by checkpoint name. A target network's name starts with `target_`."""


class TargetNetworks:
    """Creates target networks, and moves them towards their sources by Polyak averaging."""

    def __init__(self, tau: float) -> None:
        self._tau = tau
        self._pairs: list[tuple[Tensor, Tensor]] = []
        self._with_buffers: list[tuple[nn.Module, nn.Module]] = []
        """The (target, source) pairs that have torch buffers, such as batch-norm statistics."""

    def of(self, network: M, make: Callable[[], M]) -> M:
        """Returns a target network for `network`, built by `make`, which `update` then moves."""
        with isolated_randomness():  # built anew, because not every module can be copied
            target = make().requires_grad_(False)
        targets = _tensors(target)
        for name, tensor in _tensors(network).items():
            targets[name].copy_(tensor.detach())
        self._pairs += [(targets[name], weight) for name, weight in network.named_parameters()]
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
        averaged = []
        for target, source in chain(self._pairs, buffers):
            if source.is_floating_point():
                averaged.append((target, source))
            else:
                target.copy_(source)
        if averaged:
            targets, sources = zip(*averaged, strict=True)
            torch._foreach_lerp_(targets, sources, self._tau)


def stacked(members: Sequence[M]) -> M:
    """Turns the first network into an ensemble, with all members' weights on a new first axis."""
    for tensors in zip(*(_tensors(module).values() for module in members), strict=True):
        tensors[0].data = torch.stack(tensors).detach()
    return members[0]


def each_member(ensemble: nn.Module, *inputs: Any, **options: Any) -> Tensor:
    """Runs each member of a `stacked` ensemble on the inputs. Returns `[member, ...]` outputs."""
    tensors, outputs = _tensors(ensemble), []
    for member_tensors in zip(*tensors.values(), strict=True):
        member = dict(zip(tensors, member_tensors, strict=True))
        outputs.append(functional_call(ensemble, member, inputs, options))
        for before, after in zip(member_tensors, member.values(), strict=True):
            if after is not before:  # the module assigned a new buffer, which would be lost
                before.data.copy_(after)
    return torch.stack(outputs)


@contextmanager
def frozen(network: nn.Module) -> Iterator[None]:
    """Within this context, gradients flow through the network but not into its weights."""
    trained = [p.requires_grad_(False) for p in network.parameters() if p.requires_grad]
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)


def as_module(parts: Weights) -> nn.Module:
    root = nn.Module()
    for name, part in parts.items():
        setattr(root, name, part)
    return root


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(chain(module.named_parameters(), module.named_buffers()))
