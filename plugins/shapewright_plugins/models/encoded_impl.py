"""The layers of the built-in models. Each takes any number of leading axes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from shapewright_plugins.transforms.values_impl import one_hot

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU}


class EncodedNetwork(nn.Module):
    """An encoder for each input, and an MLP over what they give."""

    def __init__(
        self,
        encoders: Sequence[Sequence[nn.Module]],
        widths: Sequence[int],
        activation: str,
    ) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(nn.Sequential(*layers) for layers in encoders)
        # Small first outputs give a nearly uniform policy and values near zero.
        head = _initialised(nn.Linear(widths[-2], widths[-1]), gain=0.01)
        self.trunk = nn.Sequential(*_layers(widths[:-1], _ACTIVATIONS[activation]), head)

    def forward(self, *inputs: Tensor) -> Tensor:
        encoded = [encode(x) for encode, x in zip(self.encoders, inputs, strict=True)]
        outputs: Tensor = self.trunk(torch.cat(encoded, -1) if encoded[1:] else encoded[0])
        return outputs


class RecurrentNetwork(EncodedNetwork):
    """The same network with a GRU before its last layer.

    Its last input is its state. It gives its outputs, and then its next state.
    """

    def __init__(
        self,
        encoders: Sequence[Sequence[nn.Module]],
        widths: Sequence[int],
        activation: str,
        units: int,
    ) -> None:
        super().__init__(encoders, widths, activation)
        del self.trunk[-1]
        self.cell = nn.GRUCell(widths[-2], units)
        self.head = _initialised(nn.Linear(units, widths[-1]), gain=0.01)

    def forward(self, *inputs: Tensor) -> Tensor:
        *seen, state = inputs
        read = super().forward(*seen)
        after = self.cell(read.reshape(-1, read.shape[-1]), state.reshape(-1, state.shape[-1]))
        after = after.view_as(state)
        return torch.cat([self.head(after), after], -1)


class Arrange(nn.Module):
    """Gives float32 `[..., *kept, rest]`: indices become one-hots, and other axes are merged."""

    def __init__(
        self, rank: int, kept: Sequence[int], classes: Sequence[int], start: int, divisor: float = 1
    ) -> None:
        super().__init__()
        self.rank, self.kept, self.classes = rank, list(kept), list(classes)
        self.start, self.divisor = start, divisor

    def forward(self, values: Tensor) -> Tensor:
        leading = values.ndim - self.rank
        if self.classes:
            classes = self.classes if len(self.classes) > 1 else self.classes[0]
            values = one_hot(values, classes, self.start, "float32")
        if self.kept != (places := list(range(len(self.kept)))):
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
        self.first = _initialised(nn.Linear(widths[0], widths[1]))
        self.own = _initialised(nn.Linear(widths[0], 2 * widths[1]))
        self.rest = nn.Sequential(nn.ReLU(), *_layers(widths[1:], nn.ReLU))

    def forward(self, rows: Tensor) -> Tensor:
        scale, shift = self.own(rows[..., :1, :]).chunk(2, -1)
        # Most sets are far from full, and a row that is absent everywhere needs no reading.
        is_needed = rows.reshape(-1, *rows.shape[-2:]).any(0).any(-1)
        rows = rows[..., is_needed, :] if is_needed.any() else rows
        read = self.rest(torch.addcmul(shift, self.first(rows), 1 + scale))
        # After a ReLU nothing is below zero, so a zeroed row never wins.
        present: Tensor = read * rows.any(-1, keepdim=True)
        return present.max(-2).values


class ImageEncoder(nn.Module):
    """A CNN that takes `[..., height, width, planes]`."""

    def __init__(self, channels: Sequence[int], strides: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for (before, after), (down, across) in zip(pairwise(channels), strides, strict=True):
            convolution = nn.Conv2d(before, after, 3, (down, across), padding=1)
            self.layers.extend([_initialised(convolution), nn.ReLU()])

    def forward(self, images: Tensor) -> Tensor:
        flat = images.reshape(-1, *images.shape[-3:]).permute(0, 3, 1, 2)
        features: Tensor = self.layers(flat).flatten(1)
        return features.reshape(*images.shape[:-3], features.shape[-1])


def _layers(widths: Sequence[int], activation: type[nn.Module]) -> Iterator[nn.Module]:
    for before, after in pairwise(widths):
        yield _initialised(nn.Linear(before, after))
        yield activation()


def _initialised(layer: nn.Linear | nn.Conv2d, gain: float = 2**0.5) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer
