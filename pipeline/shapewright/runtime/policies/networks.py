"""Runs a planned network for a whole group, on rows of teams or rows of agents."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from shapewright.building import build
from shapewright.component import Network
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import NOT_FINITE
from shapewright.shapes.keys import HIDDEN, NEXT, NEXT_HIDDEN, WHOLE_TEAM, group_of, nested

DIVERGED = "lower `algorithm.lr`, or scale very large observations and rewards"


class GroupNetwork(TensorDictModuleBase):
    """One network for all agents of a group, or a copy for each.

    Whether there is an agent axis is read from the group's batch axes, never from a size.
    """

    def __init__(self, group: str, network: Network, writes: str, copies: int) -> None:
        super().__init__()
        self.group, self.writes = group, writes
        self._width, self._is_recurrent = network.outputs, bool(network.memory)
        self._heads, self._sees_team = network.heads, network.scope == "team"
        self._inputs = [nested(key.removesuffix(WHOLE_TEAM)) for key in network.inputs]
        self.in_keys = self._inputs + [nested(f"{group}.mask")] * self._sees_team
        self.out_keys = [nested(f"{group}.{writes}")]
        self._is_own = [
            group_of(key) == group and not key.endswith(WHOLE_TEAM) for key in network.inputs
        ]
        self.copies = nn.ModuleList(build(network.recipe) for _ in range(copies))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict.set(self.out_keys[0], self.outputs(tensordict))

    def outputs(self, data: TensorDictBase) -> Tensor:
        """Returns `[..., agent, outputs]`, or `[..., outputs]` where a row is one agent's."""
        return self._outputs(data)[..., : self._width]

    def split_heads(self, outputs: Tensor) -> dict[str, Tensor]:
        """Splits outputs by their planned names, as for an actor and a critic on one trunk."""
        return dict(zip(self._heads, outputs.split([*self._heads.values()], -1), strict=True))

    def step(self, data: TensorDictBase) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns the outputs to act on and, if it is recurrent, its next state."""
        result = self._outputs(data)
        if not result.isfinite().all():
            message = f"the policy of `{self.group}` gives numbers that are not finite"
            raise Fault(NOT_FINITE(message, "algorithm.lr", help=DIVERGED))
        next_state = {NEXT_HIDDEN: result[..., self._width :]} if self._is_recurrent else {}
        return result[..., : self._width], next_state

    def unrolled(self, slices: TensorDictBase) -> TensorDictBase:
        """Returns `[batch, time]` slices with their recurrent states recomputed, for gradients."""
        if not self._is_recurrent:
            return slices
        key = (self.group, HIDDEN)
        read = slices.select(*self.in_keys)
        states = [slices.get(key)[:, 0]]
        for step in read.unbind(1):
            states.append(self._outputs(step.set(key, states[-1]))[..., self._width :])
        result = slices.copy().set(key, torch.stack(states[:-1], 1))
        return result.set((NEXT, *key), torch.stack(states[1:], 1).detach())

    def _outputs(self, data: TensorDictBase) -> Tensor:
        members = data.get(self.group)
        has_agent_axis = members.ndim > data.ndim
        inputs = []
        for key, is_own in zip(self._inputs, self._is_own, strict=True):
            tensor = data.get(key)
            if key == nested(f"{self.group}.{HIDDEN}") and not self._is_recurrent:
                tensor = tensor.detach()  # a critic reads the policy's state, and does not train it
            if has_agent_axis and not is_own:
                features = tensor.shape[data.ndim :]
                tensor = tensor.unsqueeze(data.ndim).expand(*members.shape, *features)
            inputs.append(tensor)
        if self._sees_team:
            teams: list[Tensor] = [net(*inputs, alive=members.get("mask")) for net in self.copies]
            if len(teams) == 1:
                return teams[0]
            return torch.stack([team[..., agent, :] for agent, team in enumerate(teams)], -2)
        if len(self.copies) == 1:
            shared: Tensor = self.copies[0](*inputs)
            return shared
        if has_agent_axis:
            agents = zip(self.copies, *(each.unbind(data.ndim) for each in inputs), strict=True)
            return torch.stack([network(*own) for network, *own in agents], data.ndim)
        index = members.get("agent_index")
        parts = [net(*(each[index == i] for each in inputs)) for i, net in enumerate(self.copies)]
        # The parts are the rows in the order of a stable sort by agent, which this undoes.
        return torch.cat(parts)[index.flatten().argsort(stable=True).argsort().view_as(index)]
