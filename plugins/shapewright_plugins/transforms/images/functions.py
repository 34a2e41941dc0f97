"""Functions of pictures, for any batch axes and any order of the feature axes."""

from collections.abc import Iterable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from shapewright.shapes import DType
from shapewright_plugins.transforms.axes.functions import permute
from shapewright_plugins.transforms.values.functions import Limit, bounded, cast

_LUMA = (0.299, 0.587, 0.114)
_MUCH_WIDER = 8
_FRACTIONS = 1024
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
    is_rgb = tensor.dtype == torch.uint8 and list(dims) == [-3, -2] and tensor.shape[-1] == 3
    if is_rgb and tensor.shape[-2] >= _MUCH_WIDER * size[1]:
        tensor = _narrowed(tensor, size[1])
    if size[1] == 1:  # torch's kernel gets the rows wrong at this width, so swap the axes
        dims, size = dims[::-1], size[::-1]
    planes = tensor.movedim(list(dims), [-2, -1])
    flat = planes.reshape(-1, 1, *planes.shape[-2:])
    if torch.compiler.is_exporting():  # a batch then has no size, and ONNX resizes no doubles
        parts: Iterable[Tensor] = [flat.float()]
    else:
        parts = map(_precise, flat.split(max(1, _PIXELS_AT_ONCE // flat.shape[1:].numel())))
    resized = torch.cat(
        [interpolate(p, list(size), mode="bilinear", antialias=True) for p in parts]
    )
    if steps == 1:  # so that a value halfway between two integers rounds alike in every runtime
        resized = (resized * _FRACTIONS).round() / _FRACTIONS
    result = resized.reshape(*planes.shape[:-2], *size).movedim([-2, -1], list(dims))
    return _like(result, tensor, steps, low, high)


def grayscale(tensor: Tensor, dim: int, steps: int | None, low: Limit, high: Limit) -> Tensor:
    colours = _precise(tensor).movedim(dim, -1)
    return _like((colours @ colours.new_tensor(_LUMA)).unsqueeze(dim), tensor, steps, low, high)


def _narrowed(pixels: Tensor, width: int) -> Tensor:
    """Shrinks the width of `[..., height, width, RGB]` bytes, and rounds to bytes as Pillow does.

    On a CPU, torch's kernel for bytes is ten times faster than its kernel for floats.
    """
    images = pixels.reshape(-1, *pixels.shape[-3:]).permute(0, 3, 1, 2)
    shrink = partial(interpolate, size=[images.shape[2], width], mode="bilinear", antialias=True)
    if pixels.is_cpu and not torch.compiler.is_exporting():
        narrow: Tensor = shrink(images)
    else:
        narrow = (shrink(images.float()) + 0.5).floor().to(torch.uint8)
    return narrow.permute(0, 2, 3, 1).reshape(*pixels.shape[:-2], width, 3)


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
