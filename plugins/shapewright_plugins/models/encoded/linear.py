"""A linear layer for a whole group, whose cost grows no faster than the number of agents."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from shapewright.learning.networks import Teammates

_SMALL_PRODUCT = 2**22
"""Up to this many multiplications, one product is quicker than several that repeat less."""


def linear(layers: Sequence[Any], parts: Sequence[Any]) -> Tensor:
    """Applies one `nn.Linear`, or one for each agent, to the concatenation of `parts`.

    Each is `[..., agent, width]`, or `Teammates`. One whose agent axis has size 1 is multiplied
    once, and not once for each agent. The agents' own layers run as one batched product.
    """
    if len(layers) == 1:
        weight: Tensor = layers[0].weight
        bias: Tensor = layers[0].bias
        if len(parts) == 1:
            return functional.linear(parts[0], weight, bias)
    else:
        weight = torch.stack([layer.weight for layer in layers])
        bias = torch.stack([layer.bias for layer in layers])
    if torch.compiler.is_exporting():  # where a batch has no size to choose by
        return _product(torch.cat([*parts], -1), weight) + bias
    shapes = {(part.values if isinstance(part, Teammates) else part).shape[:-1] for part in parts}
    rows = max(shapes, key=torch.Size.numel)
    is_alike = len(shapes) == 1 and not any(isinstance(part, Teammates) for part in parts)
    if is_alike or rows.numel() * weight.shape[-2:].numel() <= _SMALL_PRODUCT:
        dense = [p.dense().flatten(-2) if isinstance(p, Teammates) else p for p in parts]
        joined = torch.cat([p.expand(*rows, -1) for p in dense], -1) if dense[1:] else dense[0]
        return _product(joined, weight) + bias
    columns = weight.split([_width(part) for part in parts], -1)
    products: list[Tensor] = sorted(map(_product, parts, columns), key=Tensor.numel)
    return reduce(torch.add, products, bias)


def _product(part: Tensor | Teammates, weight: Tensor) -> Tensor:
    if isinstance(part, Teammates):
        by_agent = weight.unflatten(-1, part.values.shape[-2:])
        each = torch.einsum("...ai,oai->...ao", part.values, by_agent)
        return functional.linear(part.values.flatten(-2), weight).unsqueeze(-2) - each
    if weight.ndim == 2:
        return functional.linear(part, weight)
    return torch.einsum("...ai,aoi->...ao", part, weight)


def _width(part: Tensor | Teammates) -> int:
    return part.values.shape[-2:].numel() if isinstance(part, Teammates) else part.shape[-1]
