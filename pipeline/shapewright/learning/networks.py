"""Runs a planned network for a whole group, whether a batch row holds one agent or all."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from types import MappingProxyType
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from shapewright.acting.policy import CHECKSUM
from shapewright.backend import randomness
from shapewright.component import Network
from shapewright.diagnostics import Fault, suggest
from shapewright.diagnostics.run_codes import WRONG_LOSS
from shapewright.learning.modules import GroupModule, ModeSwitch, Teammates, build_network
from shapewright.shapes.keys import (
    BURN_IN,
    HIDDEN,
    NEXT,
    NEXT_HIDDEN,
    VALID,
    WHOLE_TEAM,
    group_of,
    nested,
)

_NO_OVERRIDES: Mapping[Any, Any] = MappingProxyType({})


class GroupNetwork(TensorDictModuleBase):
    """Runs a network on a group's TensorDict, with shared weights or one of `copies` per agent."""

    def __init__(
        self, group: str, network: Network, writes: str, copies: int, agents: int = 1
    ) -> None:
        super().__init__()
        self.group, self.writes = group, writes
        self._width, self._memory, self._widths = network.outputs, network.memory, network.widths
        self._extra_outputs, self._section = network.extra_outputs, network.section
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

    def outputs(
        self,
        data: TensorDictBase,
        name: str | None = None,
        *,
        overrides: Mapping[Any, Any] = _NO_OVERRIDES,
    ) -> Tensor:
        """Returns the network's `[..., agent, outputs]`, or its extra output called `name`.

        A recurrent network is unrolled through time if `data` is a minibatch of slices or that
        minibatch's `next`. Otherwise it takes one step from each stored hidden state. `overrides`
        maps input keys to tensors that replace those in `data`, and also turns unrolling off.
        """
        if self._memory and not overrides and (VALID in data or BURN_IN in data):
            result = self._through_time(data, self._first_state(data))
        else:
            result = self._outputs(data, overrides)
        if name is None:
            return self._main_outputs(result)
        if name not in self._extra_outputs:
            message, key = f"the network has no extra output `{name}`", self._section
            fix = suggest(name, self._extra_outputs) if self._extra_outputs else "declare it"
            raise Fault(WRONG_LOSS(message, f"{key}.extra_outputs", key, help=fix))
        return torch.split(result, list(self._widths), -1)[1 + [*self._extra_outputs].index(name)]

    def split_heads(self, outputs: Tensor) -> dict[str, Tensor]:
        """Splits the last axis into the network's named outputs, such as `logits` and `value`."""
        return dict(zip(self.heads, outputs.split([*self.heads.values()], -1), strict=True))

    def step(self, data: TensorDictBase) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns one env step's outputs, then any next recurrent state and a sum to detect NaN."""
        result = self._outputs(data)
        state = {NEXT_HIDDEN: result[..., -self._memory :]} if self._memory else {}
        return self._main_outputs(result), state | {CHECKSUM: result.sum()}

    def unroll(self, slices: TensorDictBase) -> tuple[Tensor, TensorDictBase]:
        """Runs the network on a minibatch or on its `next`, through time if it is recurrent.

        Returns the outputs, and the steps with the recurrent states that this network computed.
        """
        if not self._memory:
            return self._main_outputs(self._outputs(slices)), slices
        result = self._through_time(slices, first := self._first_state(slices))
        states = result[..., -self._memory :]
        slices = slices.copy().set(self._state_key, torch.cat([first[:, None], states[:, :-1]], 1))
        if NEXT in slices:
            slices.set((NEXT, *self._state_key), states.detach())
        return self._main_outputs(result), slices

    def _main_outputs(self, result: Tensor) -> Tensor:
        return result if result.shape[-1] == self._width else result[..., : self._width]

    def _first_state(self, slices: TensorDictBase) -> Tensor:
        """Returns the state at each slice's start: the stored one, or the result of the burn-in."""
        stored: Tensor = slices.get(self._state_key)[:, 0]
        if BURN_IN not in slices:
            return stored
        earlier = slices[BURN_IN][:, 0]
        with torch.no_grad():
            states = self._through_time(earlier, self._first_state(earlier))
        # Near an episode's start there are fewer earlier steps, and padding follows them.
        options = torch.cat([stored[:, None], states[..., -self._memory :]], 1)
        counts = earlier[VALID].sum(1).view(-1, *[1] * stored.ndim)
        return options.gather(1, counts.expand_as(stored[:, None]))[:, 0]

    def _through_time(self, slices: TensorDictBase, state: Tensor) -> Tensor:
        """Returns all that the network computes at each `[slice, time]` step, from `state` on."""
        is_team_rows = slices[self.group].ndim > slices.ndim
        if self._is_group_module and (is_team_rows or len(self.copies) == 1):
            return self._outputs(slices, {self._state_key: state})
        results = []
        for step in slices.select(*self.in_keys).unbind(1):
            results.append(self._outputs(step, {self._state_key: state}))
            state = results[-1][..., -self._memory :]
        return torch.stack(results, 1)

    def _outputs(
        self, data: TensorDictBase, overrides: Mapping[Any, Any] = _NO_OVERRIDES
    ) -> Tensor:
        members, axis = data[self.group], data.ndim
        has_agent_axis = members.ndim > axis
        inputs = []
        for key, is_per_agent in zip(self._inputs, self._is_per_agent, strict=True):
            tensor = overrides[key] if key in overrides else data.get(key)
            if tensor is None:
                message = f"the network reads `{'.'.join(key)}`, which these steps do not have"
                raise Fault(WRONG_LOSS(message, "algorithm.learner"))
            if key == self._state_key and not (self._memory or key in overrides):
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
