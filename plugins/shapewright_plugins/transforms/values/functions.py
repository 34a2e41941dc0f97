"""Element-wise functions of one tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from shapewright.runtime import to_device, torch_dtype
from shapewright.shapes import DType

Limit = float | Sequence[float] | None


def cast(tensor: Tensor, dtype: DType) -> Tensor:
    return tensor.to(torch_dtype(dtype))


def one_hot(tensor: Tensor, classes: int | Sequence[int], start: int, dtype: DType) -> Tensor:
    """One-hot encodes indices counted from `start`. MultiDiscrete one-hots are concatenated."""
    indices = tensor.long() - start
    if isinstance(classes, int):  # torch's `one_hot` reads the values, so it cannot be traced
        return cast(indices[..., None] == torch.arange(classes, device=tensor.device), dtype)
    choices = zip(indices.unbind(-1), classes, strict=True)
    return torch.cat([one_hot(index, count, 0, dtype) for index, count in choices], -1)


def bounded(tensor: Tensor, low: Limit, high: Limit) -> Tensor:
    if low is None and high is None:
        return tensor
    if tensor.dtype in (torch.bool, torch.int8, torch.int16):  # torch or ONNX clamps none of these
        return bounded(tensor.float(), low, high).to(tensor.dtype)
    return tensor.clamp(_as_tensor(low, tensor), _as_tensor(high, tensor))


def _as_tensor(limit: Limit, tensor: Tensor) -> Tensor | None:
    if isinstance(limit, Sequence):
        return to_device(torch.tensor(limit, dtype=tensor.dtype), tensor.device)
    return None if limit is None else tensor.new_full((), limit)


def scale(
    tensor: Tensor, factor: float, offset: float, dtype: DType, low: Limit, high: Limit
) -> Tensor:
    """Returns `factor * tensor + offset` as `dtype`, clamped to `[low, high]`."""
    return bounded(cast(tensor, dtype) * factor + offset, low, high)
