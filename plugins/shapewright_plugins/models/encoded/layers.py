"""The layers of the built-in models. Each takes any number of leading axes."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from shapewright.learning.networks import GroupModule, Teammates
from shapewright_plugins.models.encoded.linear import linear
from shapewright_plugins.transforms.values_impl import one_hot

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU}
_FEW_ROWS = 1024


class EncodedNetwork(GroupModule):
    """An encoder for each input, and an MLP over what they give."""

    def __init__(
        self,
        encoders: Sequence[Sequence[nn.Module]],
        widths: Sequence[int],
        activation: str,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(nn.Sequential(*layers) for layers in encoders)
        # Small first outputs give a nearly uniform policy and values near zero.
        head = initialised(nn.Linear(widths[-2], widths[-1]), gain=0.01)
        hidden = dense_layers(widths[:-1], ACTIVATIONS[activation], layer_norm=layer_norm)
        self.trunk = nn.Sequential(*hidden, head)
        self._learns_to_encode = [bool(list(each.parameters())) for each in self.encoders]

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.for_group([self], inputs, 0)

    def for_group(self, copies: Sequence[Any], inputs: Sequence[Any], axis: int) -> Tensor:
        parts: list[Any] = []
        for place, (encode, x) in enumerate(zip(self.encoders, inputs, strict=True)):
            if isinstance(x, Teammates):
                parts.append(x if len(copies) == 1 else encode(x.dense()))
            elif len(copies) == 1 or not self._learns_to_encode[place]:
                parts.append(encode(x))
            else:
                parts.append(_each_its_own([each.encoders[place] for each in copies], x, axis))
        if len(copies) == 1 == len(parts):
            return self._mlp(parts[0])
        for layers in zip(*(each.trunk for each in copies), strict=True):
            if type(layers[0]) is nn.Linear:
                parts = [linear(layers, parts)]
            elif type(layers[0]) is nn.LayerNorm and len(layers) > 1:
                parts = [_each_its_own(layers, parts[0], parts[0].ndim - 2)]
            else:
                parts = [layers[0].forward(*parts)]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def _mlp(self, encoded: Tensor) -> Tensor:
        """With one leading axis, no layer has to reshape."""
        rows = encoded.reshape(-1, encoded.shape[-1])
        for layer in self.trunk:
            rows = layer.forward(rows)
        return rows.view(*encoded.shape[:-1], rows.shape[-1])


class RecurrentNetwork(EncodedNetwork):
    """The same network with a GRU before its last layer.

    Its last input is its state. It gives its outputs, and then its next state.
    """

    make_cell: Callable[[int, int], nn.Module] = nn.GRUCell

    def __init__(
        self,
        encoders: Sequence[Sequence[nn.Module]],
        widths: Sequence[int],
        activation: str,
        units: int,
        layer_norm: bool = False,
    ) -> None:
        super().__init__(encoders, widths, activation, layer_norm)
        del self.trunk[-1]
        self.cell = self.make_cell(widths[-2], units)
        self.units = units
        self.head = initialised(nn.Linear(units, widths[-1]), gain=0.01)

    def for_group(self, copies: Sequence[Any], inputs: Sequence[Any], axis: int) -> Tensor:
        """Only the cell goes step by step. The layers around it take whole slices at once."""
        *seen, state = inputs
        read = super().for_group(copies, seen, axis)
        if len(copies) == 1:
            after = self._remember(read, state)
        else:
            agents = zip(copies, read.unbind(-2), state.unbind(-2), strict=True)
            after = torch.stack([network._remember(*own) for network, *own in agents], -2)
        output = after[..., : self.units]
        return torch.cat([linear([each.head for each in copies], [output]), after], -1)

    def _remember(self, read: Tensor, state: Tensor) -> Tensor:
        """Returns the state after a step or, if `read` has a `time` axis too, after each."""
        is_slice, flat, states = read.ndim > state.ndim, state.flatten(0, -2), []
        for step in read.unbind(1) if is_slice else [read]:
            flat = self._next_state(step.flatten(0, -2), flat)
            states.append(flat.view_as(state))
        return torch.stack(states, 1) if is_slice else states[0]

    def _next_state(self, read: Tensor, state: Tensor) -> Tensor:
        after: Tensor = self.cell(read, state)
        return after


class LstmNetwork(RecurrentNetwork):
    """The same with an LSTM, whose state is its output and then its cell."""

    make_cell = nn.LSTMCell

    def _next_state(self, read: Tensor, state: Tensor) -> Tensor:
        return torch.cat(self.cell(read, state.chunk(2, -1)), -1)


class Arrange(nn.Module):
    """Gives float32 `[..., *kept, rest]`: indices become one-hots, and other axes are merged."""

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
            places = list(range(len(self.kept)))
            values = values.movedim(*([leading + p for p in each] for each in (self.kept, places)))
        if values.ndim != leading + len(self.kept) + 1:
            values = values.unsqueeze(-1).flatten(leading + len(self.kept))
        values = values.float()
        return values if self.divisor == 1 else values / self.divisor


class EntityEncoder(nn.Module):
    """Reads each row as row 0 sees it, and takes the max over the rows that are not all zeros.

    Row 0 scales and shifts the first layer. Products such as heading times offset, which say where
    an entity lies for the agent, would take a plain MLP long to learn.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.first = initialised(nn.Linear(widths[0], widths[1]))
        self.own = initialised(nn.Linear(widths[0], 2 * widths[1]))
        self.rest = nn.Sequential(nn.ReLU(), *dense_layers(widths[1:], nn.ReLU))

    def forward(self, rows: Tensor) -> Tensor:
        sets = rows.reshape(-1, *rows.shape[-2:])
        own, is_present = self.own.forward(sets[:, 0]), sets.abs().sum(-1, keepdim=True).sign()
        # After a ReLU nothing is below zero, so a zeroed row never wins.
        if torch.compiler.is_exporting() or sets.is_cuda or is_present.numel() <= _FEW_ROWS:
            pooled = (self._read(sets, own.unsqueeze(1)) * is_present).amax(1)
        else:  # most sets are far from full, so on a CPU it pays to pick out the present rows
            (present,) = is_present.flatten().nonzero(as_tuple=True)
            owners = present // sets.shape[1]
            read = self._read(
                sets.flatten(0, 1).index_select(0, present), own.index_select(0, owners)
            )
            pooled = read.new_zeros(len(sets), read.shape[-1])
            pooled = pooled.scatter_reduce(0, owners[:, None].expand_as(read), read, "amax")
        return pooled.view(*rows.shape[:-2], pooled.shape[-1])

    def _read(self, rows: Tensor, own: Tensor) -> Tensor:
        scale, shift = own.chunk(2, -1)
        rows = torch.addcmul(shift, self.first.forward(rows), 1 + scale)
        for layer in self.rest:
            rows = layer.forward(rows)
        return rows


class ImageEncoder(nn.Module):
    """A CNN that takes `[..., height, width, planes]`."""

    def __init__(self, channels: Sequence[int], strides: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for (before, after), (down, across) in zip(pairwise(channels), strides, strict=True):
            convolution = nn.Conv2d(before, after, 3, (down, across), padding=1)
            self.layers.extend([initialised(convolution), nn.ReLU()])

    def forward(self, images: Tensor) -> Tensor:
        flat = images.reshape(-1, *images.shape[-3:]).permute(0, 3, 1, 2)
        features: Tensor = self.layers(flat).flatten(1)
        return features.reshape(*images.shape[:-3], features.shape[-1])


def _each_its_own(encoders: Sequence[nn.Module], inputs: Tensor, axis: int) -> Tensor:
    own = inputs.unbind(axis) * (len(encoders) // inputs.shape[axis])
    return torch.stack([encode(x) for encode, x in zip(encoders, own, strict=True)], axis)


def dense_layers(
    widths: Sequence[int], activation: type[nn.Module], *, layer_norm: bool = False
) -> Iterator[nn.Module]:
    for before, after in pairwise(widths):
        yield initialised(nn.Linear(before, after))
        yield activation()
        if layer_norm:
            yield nn.LayerNorm(after)


def initialised(layer: nn.Linear | nn.Conv2d, gain: float = 2**0.5) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer
