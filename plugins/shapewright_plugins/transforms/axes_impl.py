"""Functions that rearrange axes. They count from the end, so any batch axes pass through."""

from collections.abc import Sequence

from torch import Tensor, nn


def permute(tensor: Tensor, dims: Sequence[int]) -> Tensor:
    return tensor.movedim(list(dims), list(range(-len(dims), 0))).contiguous()


def pad(tensor: Tensor, dim: int, added: int, value: int) -> Tensor:
    return nn.functional.pad(tensor, [0, 0] * (-dim - 1) + [0, added], value=value)
