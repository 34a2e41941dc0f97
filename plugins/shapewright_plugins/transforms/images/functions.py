"""Functions of pictures, for any batch axes and any order of the feature axes."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from shapewright.shapes import DType
from shapewright_plugins.transforms.axes.functions import permute
from shapewright_plugins.transforms.values.functions import Limit, bounded, cast

_LUMA = (0.299, 0.587, 0.114)
_PIXELS_AT_ONCE = 2**20
"""The most pixels to resize in one call. They fit in the CPU cache, which doubles the speed."""


def to_image(
    tensor: Tensor, dims: Sequence[int], adds_channel: bool, divisor: int, dtype: DType
) -> Tensor:
    image = cast(permute(tensor, dims), dtype) / divisor
    return image.unsqueeze(-3) if adds_channel else image


def resize(
    tensor: Tensor,
    dims: Sequence[int],
    size: Sequence[int],
    steps: int | None,
    low: Limit,
    high: Limit,
) -> Tensor:
    planes = tensor.movedim(list(dims), [-2, -1])
    flat = planes.reshape(-1, 1, *planes.shape[-2:])
    if torch.compiler.is_exporting():  # a batch then has no size, and ONNX resizes no doubles
        parts: Iterable[Tensor] = [flat.float()]
    else:
        parts = map(_precise, flat.split(max(1, _PIXELS_AT_ONCE // flat.shape[1:].numel())))
    resized = torch.cat(
        [interpolate(p, list(size), mode="bilinear", antialias=True) for p in parts]
    )
    result = resized.reshape(*planes.shape[:-2], *size).movedim([-2, -1], list(dims))
    return _like(result, tensor, steps, low, high)


def grayscale(tensor: Tensor, dim: int, steps: int | None, low: Limit, high: Limit) -> Tensor:
    colours = _precise(tensor).movedim(dim, -1)
    return _like((colours @ colours.new_tensor(_LUMA)).unsqueeze(dim), tensor, steps, low, high)


def _precise(tensor: Tensor) -> Tensor:
    return (
        tensor.double()
        if tensor.element_size() >= 4 and tensor.dtype != torch.float32
        else tensor.float()
    )


def _like(result: Tensor, original: Tensor, steps: int | None, low: Limit, high: Limit) -> Tensor:
    if steps:
        result = (result * steps).round().to(original.dtype)
        result = result / steps if steps > 1 else result
    return bounded(result.to(original.dtype), low, high).contiguous()
