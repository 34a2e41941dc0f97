"""A linear layer for a whole group, whose cost is at most linear in the number of agents."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from shapewright.runtime import Teammates

_SMALL_PRODUCT = 2**22
"""Up to this many multiplications, one matrix product is faster than one for each part."""


def linear(layers: Sequence[Any], parts: Sequence[Any]) -> Tensor:
    """Applies one `nn.Linear`, or one for each agent, to the concatenation of `parts`.

    A part is `[..., agent, width]` or `Teammates`. A part whose agent axis has size 1 is multiplied
    once for all agents. Layers that are not shared run as one batched product.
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
