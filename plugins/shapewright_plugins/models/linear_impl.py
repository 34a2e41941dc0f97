"""A linear layer for a whole group, whose cost grows no faster than the number of agents."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from shapewright.runtime.policies.networks import Teammates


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
    if all(isinstance(part, Tensor) and part.shape[:-1] == parts[0].shape[:-1] for part in parts):
        return _product(parts[0] if len(parts) == 1 else torch.cat(list(parts), -1), weight) + bias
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
