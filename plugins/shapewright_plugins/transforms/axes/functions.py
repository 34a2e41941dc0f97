"""Functions that rearrange axes. Axis numbers are negative, so any batch axes pass through."""

from collections.abc import Sequence

import torch
from torch import Tensor


def permute(tensor: Tensor, dims: Sequence[int]) -> Tensor:
    return tensor.movedim(list(dims), list(range(-len(dims), 0))).contiguous()


def pad(tensor: Tensor, dim: int, added: int, value: int) -> Tensor:
    shape = list(tensor.shape)
    shape[dim] = added
    return torch.cat([tensor, tensor.new_full(shape, value)], dim)  # ONNX pads few dtypes
