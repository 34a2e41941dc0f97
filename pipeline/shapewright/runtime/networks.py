"""Runs one agent's network for a whole group, on rows of teams or rows of agents."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from shapewright.component import Network
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import NOT_FINITE
from shapewright.runtime.building import build
from shapewright.shapes.keys import WHOLE_TEAM, group_of, nested

DIVERGED = "lower `algorithm.lr`, or scale very large observations and rewards"


class GroupNetwork(TensorDictModuleBase):
    """Whether there is an agent axis is read from the group's batch axes, never from a size."""

    def __init__(self, group: str, network: Network, writes: str, copies: int) -> None:
        super().__init__()
        self.group = group
        self.in_keys = [nested(key.removesuffix(WHOLE_TEAM)) for key in network.inputs]
        self.out_keys = [nested(f"{group}.{writes}")]
        self._is_own = [
            group_of(key) == group and not key.endswith(WHOLE_TEAM) for key in network.inputs
        ]
        self.copies = nn.ModuleList(build(network.recipe) for _ in range(copies))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict.set(self.out_keys[0], self.outputs(tensordict))

    def outputs(self, data: TensorDictBase) -> Tensor:
        """`[..., agent, outputs]`, or `[..., outputs]` where a row is one agent's."""
        outputs = self._outputs(data)
        # In an update the loss will tell. Here an action would be drawn from it first.
        if not torch.is_grad_enabled() and not outputs.isfinite().all():
            message = (
                f"a network of `{self.group}` gives `{self.out_keys[0][-1]}` that is not finite"
            )
            raise Fault(NOT_FINITE(message, "algorithm.lr", help=DIVERGED))
        return outputs

    def _outputs(self, data: TensorDictBase) -> Tensor:
        members = data.get(self.group)
        has_agent_axis = members.ndim > data.ndim
        inputs = []
        for key, is_own in zip(self.in_keys, self._is_own, strict=True):
            tensor = data.get(key)
            if has_agent_axis and not is_own:
                features = tensor.shape[data.ndim :]
                tensor = tensor.unsqueeze(data.ndim).expand(*members.shape, *features)
            inputs.append(tensor)
        if len(self.copies) == 1:
            shared: Tensor = self.copies[0](*inputs)
            return shared
        if has_agent_axis:
            agents = zip(self.copies, *(each.unbind(data.ndim) for each in inputs), strict=True)
            return torch.stack([network(*own) for network, *own in agents], data.ndim)
        index = members.get("agent_index")
        parts = [net(*(each[index == i] for each in inputs)) for i, net in enumerate(self.copies)]
        # The parts are the rows in the order of a stable sort by agent, which this undoes.
        return torch.cat(parts)[index.argsort(stable=True).argsort()]
