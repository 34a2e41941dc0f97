"""Builds the torch module of a planned network, and defines what such a module may do."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from shapewright.backend.graphs.guards import MODE_IS_MANAGED
from shapewright.backend.tensors import dtype_name, torch_dtype
from shapewright.building import build
from shapewright.component import Network
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import WRONG_OUTPUT
from shapewright.shapes.spec import Axis, describe


class Teammates(NamedTuple):
    """Wraps `[..., agent, width]` values as a network input: each agent gets all the others'."""

    values: Tensor

    def dense(self) -> Tensor:
        """Returns `[..., agent, teammate, width]`, with zeros for the agent itself."""
        is_other = 1 - torch.eye(self.values.shape[-2], device=self.values.device)
        return self.values[..., None, :, :] * is_other[..., None]


class GroupModule(nn.Module, ABC):
    """A network that runs for a whole group in one call, faster than a loop over agents."""

    @abstractmethod
    def for_group(self, copies: Sequence[Any], inputs: Sequence[Any], axis: int) -> Tensor:
        """Returns `[..., agent, outputs]` from one shared copy of the module, or one per agent.

        The inputs have the agents along `axis`, with size 1 if all agents read the same values. An
        input may be `Teammates`. A recurrent state without a `time` axis is the initial state.
        """


class ModeSwitch:
    """A forward pre-hook that puts a module in training mode only for a pass that trains it.

    That is a pass that takes a gradient of the module's weights, over more than one row. So target
    networks, and a critic that is frozen for the actor's loss, stay in evaluation mode.
    """

    def __init__(self, module: nn.Module, rank: int) -> None:
        self.may_train = True
        self._rank = rank
        self._fixed = [part for part in module.modules() if not part.training]
        """Submodules that were built in evaluation mode, such as a pretrained encoder."""
        for part in module.modules():
            setattr(part, MODE_IS_MANAGED, True)

    def __call__(self, module: nn.Module, inputs: Sequence[Tensor]) -> None:
        trains = (
            self.may_train
            and torch.is_grad_enabled()
            and math.prod(inputs[0].shape[: inputs[0].ndim - self._rank]) > 1
            and any(weight.requires_grad for weight in module.parameters())
        )
        if module.training != trains:
            module.train(trains)
            for part in self._fixed:
                part.training = False


def build_network(network: Network, agents: int) -> nn.Module:
    """Builds a planned network, and runs a dummy batch through any lazy layers to size them."""
    try:
        module: nn.Module = build(network.recipe)
    except Fault as fault:
        raise Fault(*(error.within(network.section) for error in fault.diagnostics)) from fault
    if not isinstance(module, GroupModule):
        first = next(iter(network.inputs.values()))
        rank = len(first.features) + (network.scope == "team")
        module.register_forward_pre_hook(ModeSwitch(module, rank))
    if any(map(nn.parameter.is_lazy, chain(module.parameters(), module.buffers()))):
        rows = (2, agents) if network.scope == "team" else (2,)
        blanks = [
            torch.full(rows + spec.feature_shape, spec.start, dtype=torch_dtype(spec.dtype))
            for spec in network.inputs.values()
        ]
        with torch.no_grad():
            module(*blanks, **{"alive": torch.ones(rows, dtype=torch.bool)} if rows[1:] else {})
    return module


def require_outputs(outputs: object, axes: Sequence[Axis], name: str | None = None) -> Tensor:
    """Returns a module's outputs, or raises a Fault unless they are float32 with these axes."""
    if not isinstance(outputs, Tensor):
        actual = f"a `{type(outputs).__name__}`"
    elif tuple(outputs.shape) != tuple(axis.size for axis in axes):
        actual = str(list(outputs.shape))
    elif outputs.dtype != torch.float32:
        actual = f"{list(outputs.shape)} {dtype_name(outputs)}"
    else:
        return outputs
    actual += f" as `{name}`" if name else ""
    raise Fault(WRONG_OUTPUT(f"the network returns {actual}, not {describe(axes)} float32"))
