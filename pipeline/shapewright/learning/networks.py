"""Runs a planned network for a whole group, whether a batch row holds one agent or all."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from itertools import chain
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from shapewright.acting.policy import CHECKSUM
from shapewright.backend import randomness
from shapewright.backend.graphs.guards import MODE_IS_MANAGED
from shapewright.backend.tensors import dtype_name, torch_dtype
from shapewright.building import build
from shapewright.component import Network
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import WRONG_OUTPUT
from shapewright.shapes.keys import HIDDEN, NEXT, NEXT_HIDDEN, WHOLE_TEAM, group_of, nested
from shapewright.shapes.spec import Axis, describe

_NO_OVERRIDES: Mapping[Any, Any] = MappingProxyType({})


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


class GroupNetwork(TensorDictModuleBase):
    """Runs a network on a group's TensorDict, with shared weights or one of `copies` per agent."""

    def __init__(
        self, group: str, network: Network, writes: str, copies: int, agents: int = 1
    ) -> None:
        super().__init__()
        self.group, self.writes = group, writes
        self._width, self._is_recurrent = network.outputs, bool(network.memory)
        self.heads, self.sees_team = network.heads, network.scope == "team"
        self._inputs = [nested(key.removesuffix(WHOLE_TEAM)) for key in network.inputs]
        self.in_keys = self._inputs + [nested(f"{group}.mask")] * self.sees_team
        self.out_keys = [nested(f"{group}.{writes}")]
        self._is_per_agent = [
            group_of(key) == group and not key.endswith(WHOLE_TEAM) for key in network.inputs
        ]
        self.copies = nn.ModuleList(build_network(network, agents) for _ in range(copies))
        self._networks: list[Any] = list(self.copies)  # a ModuleList is slow to index
        self._is_group_module = isinstance(self.copies[0], GroupModule)
        self._state_key = (group, HIDDEN)
        self._agent_dims = [-1 - len(spec.features) for spec in network.inputs.values()]
        self._agent: int | None = None
        self._views: dict[int, GroupNetwork] = {}
        self._is_held_in_eval = False

    def for_agent(self, agent: int) -> "GroupNetwork":
        """Returns a view that runs only one agent's network. Ignore the other agents' outputs."""
        if agent not in self._views:  # a compiled graph is kept only while it gets the same view
            self._views[agent] = copy(self)
            self._views[agent]._agent = agent
        return self._views[agent]

    def hold_in_eval_mode(self, hold: bool = True) -> None:
        """Turns off dropout and batch-norm updates even in training, so PPO's ratio starts at 1."""
        self._is_held_in_eval = hold
        for network in self.copies:
            for hook in network._forward_pre_hooks.values():
                if isinstance(hook, ModeSwitch):
                    hook.may_train = not hold

    def update_statistics(self, minibatches: Callable[[], Iterable[TensorDictBase]]) -> None:
        """Recomputes the batch-norm statistics that `hold_in_eval_mode` froze, on given data."""
        if self._is_held_in_eval and any(True for _ in self.buffers()):
            for layer in self.modules():
                if isinstance(layer, _BatchNorm):
                    # A cumulative average settles. A moving one would keep undoing the updates.
                    layer.momentum = None
            self.hold_in_eval_mode(False)
            with randomness.isolated():
                for minibatch in minibatches():
                    self.unroll(minibatch)
            self.hold_in_eval_mode()

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict.set(self.out_keys[0], self.outputs(tensordict))

    def outputs(self, data: TensorDictBase, overrides: Mapping[Any, Any] = _NO_OVERRIDES) -> Tensor:
        """Returns the network's `[..., agent, outputs]`, with no `agent` axis if `data` has none.

        `overrides` has inputs, by key, that replace those in `data`.
        """
        result = self._outputs(data, overrides)
        return result[..., : self._width] if self._is_recurrent else result

    def split_heads(self, outputs: Tensor) -> dict[str, Tensor]:
        """Splits the last axis into the network's named outputs, such as `logits` and `value`."""
        return dict(zip(self.heads, outputs.split([*self.heads.values()], -1), strict=True))

    def step(self, data: TensorDictBase) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns one env step's outputs, then any next recurrent state and a sum to detect NaN."""
        result = self._outputs(data)
        state = {NEXT_HIDDEN: result[..., self._width :]} if self._is_recurrent else {}
        outputs = result[..., : self._width] if self._is_recurrent else result
        return outputs, state | {CHECKSUM: result.sum()}

    def unroll(self, slices: TensorDictBase) -> tuple[Tensor, TensorDictBase]:
        """Runs the network on a minibatch, and through time on `[slice, time]` if it is recurrent.

        Returns the outputs, and the minibatch with its recurrent states recomputed.
        """
        if not self._is_recurrent:
            return self._outputs(slices), slices
        first = slices.get(self._state_key)[:, 0]
        is_team_rows = slices[self.group].ndim > slices.ndim
        if self._is_group_module and (is_team_rows or len(self.copies) == 1):
            result = self._outputs(slices, {self._state_key: first})
        else:
            state, steps = first, []
            for step in slices.select(*self.in_keys).unbind(1):
                steps.append(self._outputs(step, {self._state_key: state}))
                state = steps[-1][..., self._width :]
            result = torch.stack(steps, 1)
        outputs, states = result[..., : self._width], result[..., self._width :]
        slices = slices.copy().set(self._state_key, torch.cat([first[:, None], states[:, :-1]], 1))
        return outputs, slices.set((NEXT, *self._state_key), states.detach())

    def _outputs(
        self, data: TensorDictBase, overrides: Mapping[Any, Any] = _NO_OVERRIDES
    ) -> Tensor:
        members, axis = data[self.group], data.ndim
        has_agent_axis = members.ndim > axis
        inputs = []
        for key, is_per_agent in zip(self._inputs, self._is_per_agent, strict=True):
            tensor = overrides[key] if key in overrides else data.get(key)
            if key == self._state_key and not (self._is_recurrent or key in overrides):
                tensor = tensor.detach()  # a critic trains the policy's state only if it asks to
            inputs.append(tensor.unsqueeze(axis) if has_agent_axis and not is_per_agent else tensor)
        if self._agent is not None and len(self.copies) > 1:
            return self._for_one_agent(members, inputs, axis, self._agent)
        if has_agent_axis and self._is_group_module:
            together: Tensor = self._networks[0].for_group(self._networks, inputs, axis)
            return together
        inputs = [x.dense() if isinstance(x, Teammates) else x for x in inputs]
        if has_agent_axis:
            inputs = [x.expand(*members.shape, *x.shape[axis + 1 :]) for x in inputs]
        return self._for_each_agent(members, inputs, axis)

    def _for_one_agent(
        self, members: TensorDictBase, inputs: list[Tensor], axis: int, agent: int
    ) -> Tensor:
        network, agents = self._networks[agent], members.shape[axis]
        if self.sees_team:
            whole = [x.expand(*members.shape, *x.shape[axis + 1 :]) for x in inputs]
            outputs: Tensor = network(*whole, alive=members.get("mask"))
        else:
            dims = zip(inputs, self._agent_dims, strict=True)
            outputs = network(*(x.narrow(dim, agent % x.shape[dim], 1) for x, dim in dims))
        is_agent = torch.arange(agents, device=outputs.device)[:, None] == agent
        return torch.where(is_agent, outputs, outputs.detach())

    def _for_each_agent(self, members: TensorDictBase, inputs: list[Tensor], axis: int) -> Tensor:
        if self.sees_team:
            teams: list[Tensor] = [net(*inputs, alive=members.get("mask")) for net in self.copies]
            if len(teams) == 1:
                return teams[0]
            return torch.stack([team[..., agent, :] for agent, team in enumerate(teams)], -2)
        if len(self.copies) == 1:
            shared: Tensor = self.copies[0](*inputs)
            return shared
        if members.ndim > axis:
            agents = zip(self.copies, *(x.unbind(axis) for x in inputs), strict=True)
            return torch.stack([network(*args) for network, *args in agents], axis)
        index = members.get("agent_index")
        parts = [net(*(x[index == i] for x in inputs)) for i, net in enumerate(self.copies)]
        # The parts are the rows in the order of a stable sort by agent, which this undoes.
        return torch.cat(parts)[index.flatten().argsort(stable=True).argsort().view_as(index)]


def require_outputs(outputs: object, axes: Sequence[Axis]) -> Tensor:
    """Returns a module's outputs, or raises a Fault unless they are float32 with these axes."""
    if not isinstance(outputs, Tensor):
        actual = f"a `{type(outputs).__name__}`"
    elif tuple(outputs.shape) != tuple(axis.size for axis in axes):
        actual = str(list(outputs.shape))
    elif outputs.dtype != torch.float32:
        actual = f"{list(outputs.shape)} {dtype_name(outputs)}"
    else:
        return outputs
    raise Fault(WRONG_OUTPUT(f"the network returns {actual}, not {describe(axes)} float32"))
