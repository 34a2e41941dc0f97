"""The torch modules of the `auto`, `mlp`, `cnn`, `gru` and `lstm` models, for any batch axes."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from shapewright.runtime import GroupModule, Teammates, is_tracing
from shapewright_plugins.transforms.values.functions import one_hot

Encoders = Sequence[Sequence[nn.Module]]
ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU}
_FEW_ROWS = 1024
_SMALL_PRODUCT = 2**22
"""Up to this many multiplications, a linear layer concatenates its inputs for a single matmul."""


class EncodedNetwork(GroupModule):
    """An encoder for each input, and an MLP over the concatenated encodings."""

    def __init__(
        self, encoders: Encoders, widths: Sequence[int], activation: str, layer_norm: bool = False
    ) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(nn.Sequential(*layers) for layers in encoders)
        # A small initial gain gives a nearly uniform policy and values near zero.
        head = initialised(nn.Linear(widths[-2], widths[-1]), gain=0.01)
        hidden = dense_layers(widths[:-1], ACTIVATIONS[activation], layer_norm=layer_norm)
        self.trunk = nn.Sequential(*hidden, head)
        self._has_parameters = [bool(list(encoder.parameters())) for encoder in self.encoders]

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.for_group([self], inputs, 0)

    def for_group(self, copies: Sequence[Any], inputs: Sequence[Any], axis: int) -> Tensor:
        parts: list[Any] = []
        for index, (encode, x) in enumerate(zip(self.encoders, inputs, strict=True)):
            if isinstance(x, Teammates):
                parts.append(x if len(copies) == 1 else encode(x.dense()))
            elif len(copies) == 1 or not self._has_parameters[index]:
                parts.append(encode.forward(x))
            else:
                parts.append(_per_agent([net.encoders[index] for net in copies], x, axis))
        if len(copies) == 1 == len(parts):
            return self._mlp(parts[0])
        for layers in zip(*(net.trunk for net in copies), strict=True):
            if type(layers[0]) is nn.Linear:
                parts = [linear(layers, parts)]
            elif type(layers[0]) is nn.LayerNorm and len(layers) > 1:
                parts = [_per_agent(layers, parts[0], parts[0].ndim - 2)]
            else:
                parts = [layers[0].forward(*parts)]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def _mlp(self, encoded: Tensor) -> Tensor:
        rows = encoded.reshape(-1, encoded.shape[-1])
        for layer in self.trunk:
            rows = layer.forward(rows)
        return rows.view(*encoded.shape[:-1], rows.shape[-1])


class RecurrentNetwork(EncodedNetwork):
    """An `EncodedNetwork` with a GRU before its last layer.

    The last input is the recurrent state. Returns the outputs and the next state, concatenated.
    """

    make_cell: Callable[[int, int], nn.RNNCellBase] = nn.GRUCell

    def __init__(self, widths: Sequence[int], units: int, **options: Any) -> None:
        super().__init__(widths=widths, **options)
        del self.trunk[-1]
        self.cell = self.make_cell(widths[-2], units)
        self.units = units
        self.head = initialised(nn.Linear(units, widths[-1]), gain=0.01)

    def for_group(self, copies: Sequence[Any], inputs: Sequence[Any], axis: int) -> Tensor:
        """Returns all agents' outputs and next states, concatenated on the last axis.

        `copies` is one shared network or one per agent, and `axis` is the inputs' agent axis.
        """
        *obs, state = inputs
        features = super().for_group(copies, obs, axis)
        if len(copies) == 1:
            states = self._unroll(features, state)
        else:
            agents = zip(copies, features.unbind(-2), state.unbind(-2), strict=True)
            states = torch.stack([net._unroll(x, start) for net, x, start in agents], -2)
        hidden = states[..., : self.units]
        return torch.cat([linear([net.head for net in copies], [hidden]), states], -1)

    def _unroll(self, features: Tensor, state: Tensor) -> Tensor:
        """Returns the next state or, if `features` has a `time` axis, the state after each step."""
        is_slice, flat, states = features.ndim > state.ndim, state.flatten(0, -2), []
        steps = features.transpose(0, 1) if is_slice else features[None]
        # Unlike the cell's own `forward`, this multiplies the inputs of all steps at once.
        cell = self.cell
        for inputs in functional.linear(steps.flatten(1, -2), cell.weight_ih, cell.bias_ih):
            recurrent = functional.linear(flat[:, : self.units], cell.weight_hh, cell.bias_hh)
            states.append(flat := self._next_state(inputs, recurrent, flat))
        stacked: Tensor = torch.stack(states).unflatten(1, state.shape[:-1])
        return stacked.transpose(0, 1) if is_slice else stacked[0]

    def _next_state(self, inputs: Tensor, recurrent: Tensor, state: Tensor) -> Tensor:
        """Applies the gates. `inputs` and `recurrent` are the two linear terms of all gates."""
        reset_x, update_x, new_x = inputs.chunk(3, -1)
        reset_h, update_h, new_h = recurrent.chunk(3, -1)
        candidate = torch.addcmul(new_x, (reset_x + reset_h).sigmoid(), new_h).tanh()
        return torch.addcmul(candidate, (update_x + update_h).sigmoid(), state - candidate)


class LstmNetwork(RecurrentNetwork):
    """A `RecurrentNetwork` with an LSTM. The state is the hidden state, then the cell state."""

    make_cell = nn.LSTMCell

    def _next_state(self, inputs: Tensor, recurrent: Tensor, state: Tensor) -> Tensor:
        admit, keep, candidate, emit = (inputs + recurrent).chunk(4, -1)
        cell = keep.sigmoid() * state[..., self.units :] + admit.sigmoid() * candidate.tanh()
        return torch.cat([emit.sigmoid() * cell.tanh(), cell], -1)


class Arrange(nn.Module):
    """Flattens an input to float32 `[..., *kept, rest]`, with indices as one-hots.

    `rank` is its number of feature axes, and `kept` lists those that are not flattened.
    """

    def __init__(
        self, rank: int, kept: Sequence[int], classes: Sequence[int], start: int, divisor: float = 1
    ) -> None:
        super().__init__()
        self.rank, self.kept, self.classes = rank, list(kept), list(classes)
        self.start, self.divisor = start, divisor
        self._is_moved = self.kept != list(range(len(kept)))

    def forward(self, values: Tensor) -> Tensor:
        leading = values.ndim - self.rank
        if self.classes:
            classes = self.classes if len(self.classes) > 1 else self.classes[0]
            values = one_hot(values, classes, self.start, "float32")
        if self._is_moved:
            sources = [leading + axis for axis in self.kept]
            values = values.movedim(sources, list(range(leading, leading + len(sources))))
        if values.ndim != leading + len(self.kept) + 1:
            values = values.unsqueeze(-1).flatten(leading + len(self.kept))
        values = values.float()
        return values if self.divisor == 1 else values / self.divisor


class EntityEncoder(nn.Module):
    """Encodes `[..., entity, feature]` as one vector, by max-pooling over the non-zero entities.

    Entity 0, the agent itself, scales and shifts the first layer (FiLM). A plain MLP is slow to
    learn products such as heading times offset, which locate an entity relative to the agent.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.first = initialised(nn.Linear(widths[0], widths[1]))
        self.own = initialised(nn.Linear(widths[0], 2 * widths[1]))
        self.rest = nn.Sequential(nn.ReLU(), *dense_layers(widths[1:], nn.ReLU))

    def forward(self, rows: Tensor) -> Tensor:
        sets = rows.reshape(-1, *rows.shape[-2:])
        film, is_present = self.own.forward(sets[:, 0]), sets.abs().sum(-1, keepdim=True).sign()
        # After a ReLU nothing is below zero, so a zeroed row never wins.
        has_fixed_shapes = torch.compiler.is_exporting() or is_tracing() or sets.is_cuda
        if has_fixed_shapes or is_present.numel() <= _FEW_ROWS:
            pooled = (self._encode(sets, film.unsqueeze(1)) * is_present).amax(1)
        else:  # most sets are far from full, so on a CPU it pays to pick out the present rows
            (present,) = is_present.flatten().nonzero(as_tuple=True)
            owners = present // sets.shape[1]
            present_rows = sets.flatten(0, 1).index_select(0, present)
            encoded = self._encode(present_rows, film.index_select(0, owners))
            pooled = encoded.new_zeros(len(sets), encoded.shape[-1])
            pooled = pooled.scatter_reduce(0, owners[:, None].expand_as(encoded), encoded, "amax")
        return pooled.view(*rows.shape[:-2], pooled.shape[-1])

    def _encode(self, rows: Tensor, film: Tensor) -> Tensor:
        scale, shift = film.chunk(2, -1)
        rows = torch.addcmul(shift, self.first.forward(rows), 1 + scale)
        for layer in self.rest:
            rows = layer.forward(rows)
        return rows


class ImageEncoder(nn.Module):
    """A CNN that encodes `[..., height, width, channel]` as one flat vector for each image."""

    def __init__(self, channels: Sequence[int], strides: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for (fan_in, fan_out), (down, across) in zip(pairwise(channels), strides, strict=True):
            convolution = nn.Conv2d(fan_in, fan_out, 3, (down, across), padding=1)
            self.layers.extend([initialised(convolution), nn.ReLU()])

    def forward(self, images: Tensor) -> Tensor:
        flat = images.reshape(-1, *images.shape[-3:]).permute(0, 3, 1, 2)
        features: Tensor = self.layers(flat).flatten(1)
        return features.reshape(*images.shape[:-3], features.shape[-1])


def _per_agent(modules: Sequence[nn.Module], inputs: Tensor, axis: int) -> Tensor:
    """Applies `modules[i]` to slice `i` of the agent `axis`. An axis of size 1 is broadcast."""
    slices = inputs.unbind(axis) * (len(modules) // inputs.shape[axis])
    return torch.stack([module(x) for module, x in zip(modules, slices, strict=True)], axis)


def dense_layers(
    widths: Sequence[int], activation: type[nn.Module], *, layer_norm: bool = False
) -> Iterator[nn.Module]:
    for fan_in, fan_out in pairwise(widths):
        yield initialised(nn.Linear(fan_in, fan_out))
        yield activation()
        if layer_norm:
            yield nn.LayerNorm(fan_out)


def initialised(layer: nn.Linear | nn.Conv2d, gain: float = 2**0.5) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def linear(layers: Sequence[Any], parts: Sequence[Any]) -> Tensor:
    """Applies one `nn.Linear`, or one for each agent, to the concatenation of `parts`.

    A part is `[..., agent, width]`, or `Teammates`: for each agent, the other agents' values.
    A part whose agent axis has size 1 is shared by all agents.
    """
    if len(layers) == 1:
        weight: Tensor = layers[0].weight
        bias: Tensor = layers[0].bias
        if len(parts) == 1:
            return functional.linear(parts[0], weight, bias)
    else:
        weight = torch.stack([layer.weight for layer in layers])
        bias = torch.stack([layer.bias for layer in layers])
    if torch.compiler.is_exporting():  # the batch size is symbolic, so we cannot branch on it
        return _product(torch.cat([*parts], -1), weight) + bias
    shapes = {(part.values if isinstance(part, Teammates) else part).shape[:-1] for part in parts}
    rows = max(shapes, key=torch.Size.numel)
    same_shapes = len(shapes) == 1 and not any(isinstance(part, Teammates) for part in parts)
    if same_shapes or rows.numel() * weight.shape[-2:].numel() <= _SMALL_PRODUCT:
        dense = [p.dense().flatten(-2) if isinstance(p, Teammates) else p for p in parts]
        joined = torch.cat([p.expand(*rows, -1) for p in dense], -1) if dense[1:] else dense[0]
        return _product(joined, weight) + bias
    columns = weight.split([_width(part) for part in parts], -1)
    products: list[Tensor] = sorted(map(_product, parts, columns), key=Tensor.numel)
    return reduce(torch.add, products, bias)


def _product(part: Tensor | Teammates, weight: Tensor) -> Tensor:
    if isinstance(part, Teammates):
        by_agent = weight.unflatten(-1, part.values.shape[-2:])
        own_term = torch.einsum("...ai,oai->...ao", part.values, by_agent)
        return functional.linear(part.values.flatten(-2), weight).unsqueeze(-2) - own_term
    if weight.ndim == 2:
        return functional.linear(part, weight)
    return torch.einsum("...ai,aoi->...ao", part, weight)


def _width(part: Tensor | Teammates) -> int:
    return part.values.shape[-2:].numel() if isinstance(part, Teammates) else part.shape[-1]
