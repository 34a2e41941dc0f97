"""The layers of the team models. Inputs are `[..., agent, *shape]`, `alive` `[..., agent]`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from shapewright_plugins.models.encoded.layers import ACTIVATIONS, dense_layers, initialised


class TeamNetwork(nn.Module):
    """Encodes each agent's inputs, lets the agents exchange the results, and ends in an MLP.

    `make_exchange(width)` builds a layer that maps `(agents' vectors, edges)` to their messages.
    With `memory`, the last input is a GRU's state, and the next state follows the outputs.
    """

    def __init__(
        self,
        make_exchange: Callable[[int], nn.Module],
        encoders: Sequence[Sequence[nn.Module]],
        widths: Sequence[int],
        activation: str,
        width: int,
        layers: int,
        layer_norm: bool = False,
        memory: int = 0,
    ) -> None:
        super().__init__()
        encoded, *hidden, outputs = widths
        nonlinear = ACTIVATIONS[activation]
        self.encoders = nn.ModuleList(nn.Sequential(*encoder) for encoder in encoders)
        self.embed = nn.Sequential(*dense_layers([encoded + memory, width], nonlinear))
        self.exchanges = nn.ModuleList(make_exchange(width) for _ in range(layers))
        self.updates = nn.ModuleList(
            nn.Sequential(*dense_layers([2 * width, width], nonlinear)) for _ in range(layers)
        )
        self.cell = nn.GRUCell(width, memory) if memory else None
        head = initialised(nn.Linear([width + memory, *hidden][-1], outputs), gain=0.01)
        mlp = dense_layers([width + memory, *hidden], nonlinear, layer_norm=layer_norm)
        self.trunk = nn.Sequential(*mlp, head)

    def edges(self, inputs: Sequence[Tensor], alive: Tensor) -> Tensor:
        """Returns bool `[..., receiver, sender]`: True where the receiver may read the sender."""
        return alive[..., None, :] & ~_identity(alive)

    def forward(self, *inputs: Tensor, alive: Tensor) -> Tensor:
        parts = [encode(x) for encode, x in zip(self.encoders, inputs, strict=False)]
        parts += inputs[len(parts) :]  # any recurrent state
        vectors, edges = self.embed(torch.cat(parts, -1)), self.edges(inputs, alive)
        for exchange, update in zip(self.exchanges, self.updates, strict=True):
            vectors = vectors + update(torch.cat([vectors, exchange(vectors, edges)], -1))
        if self.cell is None:
            outputs: Tensor = self.trunk(vectors)
            return outputs
        state = self.cell(vectors.flatten(0, -2), inputs[-1].flatten(0, -2)).view_as(inputs[-1])
        return torch.cat([self.trunk(torch.cat([vectors, state], -1)), state], -1)


class AttentionNetwork(TeamNetwork):
    """A team network whose agents attend to themselves and to their living teammates."""

    def __init__(self, heads: int, **options: Any) -> None:
        super().__init__(lambda width: _SelfAttention(width, heads), **options)

    def edges(self, inputs: Sequence[Tensor], alive: Tensor) -> Tensor:
        return alive[..., None, :] | _identity(alive)


class GraphNetwork(TeamNetwork):
    """A GNN that links living agents within distance `radius`, or all of them if `radius` is 0.

    The input with index `place` holds the agents' positions.
    """

    def __init__(
        self, radius: float = 0, place: int = 0, coordinates: Sequence[int] = (), **options: Any
    ) -> None:
        super().__init__(_MeanMessage, **options)
        self._radius, self._place, self._coordinates = radius, place, list(coordinates)

    def edges(self, inputs: Sequence[Tensor], alive: Tensor) -> Tensor:
        teammates = super().edges(inputs, alive)
        if not self._radius:
            return teammates
        points = inputs[self._place].reshape(*alive.shape, -1)[..., self._coordinates].float()
        squared = (points[..., :, None, :] - points[..., None, :, :]).square().sum(-1)
        return teammates & (squared <= self._radius**2)


class _SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.project, self._heads = initialised(nn.Linear(width, 3 * width), gain=1), heads

    def forward(self, vectors: Tensor, edges: Tensor) -> Tensor:
        queries, keys, values = self.project(vectors).chunk(3, -1)
        return attend(queries, keys, values, edges, self._heads)


def attend(queries: Tensor, keys: Tensor, values: Tensor, edges: Tensor, heads: int) -> Tensor:
    """Multi-head attention between agents, along the `[..., receiver, sender]` edges."""
    agents, width = queries.shape[-2:]
    query, key, value = (
        part.reshape(-1, agents, heads, width // heads).transpose(1, 2)
        for part in (queries, keys, values)
    )
    attended = scaled_dot_product_attention(query, key, value, edges.reshape(-1, 1, agents, agents))
    return torch.cat(attended.unbind(1), -1).view_as(queries)


class _MeanMessage(nn.Module):
    """Gives each agent the mean of its neighbours' vectors after a dense layer, as in GraphSAGE."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.message = nn.Sequential(*dense_layers([width, width], nn.ReLU))

    def forward(self, vectors: Tensor, edges: Tensor) -> Tensor:
        shares = edges / edges.sum(-1, keepdim=True).clamp(min=1)
        received: Tensor = shares @ self.message(vectors)
        return received


def _identity(alive: Tensor) -> Tensor:
    agents = torch.arange(alive.shape[-1], device=alive.device)
    return agents[:, None] == agents
