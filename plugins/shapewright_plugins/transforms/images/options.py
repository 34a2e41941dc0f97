"""Transforms of pictures, which are known by axes named `height`, `width` and `channel`."""

from dataclasses import replace
from typing import Any

from shapewright.component import (
    Count,
    KeywiseTransform,
    Recipe,
    UnfitError,
    deferred,
    require_axes,
    require_numbers,
)
from shapewright.shapes import Axis, Spec, is_float
from shapewright.shapes.rearranging import reorder, retyped, uniform_bounds, value_range

_IMPL = "shapewright_plugins.transforms.images.functions"
_IMAGE = ("channel", "height", "width")
_BYTE = 255


class ToImage(KeywiseTransform):
    """Converts to float32 `[..., channel, height, width]`. Bytes are divided by 255."""

    name = "to_image"

    def apply(self, spec: Spec) -> Spec:
        require_axes(spec, "height", "width")
        if spec.is_index:
            raise UnfitError("its values are indices", "put a `one_hot` before it")
        if "channel" not in spec.feature_names:
            spec = replace(spec, features=(Axis("channel", 1), *spec.features))
        others = [name for name in spec.feature_names if name not in _IMAGE]
        image = reorder(spec, (*others, *_IMAGE))
        if not _is_bytes(spec):
            return retyped(image, "float32")
        low, high = value_range(spec)
        low, high = (low or 0) / _BYTE, (_BYTE if high is None else high) / _BYTE
        return replace(image, dtype="float32", low=low, high=high, byte_scale=_BYTE)

    def function(self, before: Spec, after: Spec) -> Recipe:
        return deferred(
            f"{_IMPL}.to_image",
            dims=[before.dim(name) for name in after.feature_names if name in before.names],
            adds_channel="channel" not in before.names,
            divisor=_BYTE if _is_bytes(before) else 1,
            dtype=after.dtype,
        )


class Resize(KeywiseTransform):
    """Resizes an image bilinearly, with antialiasing. A uint8 image stays uint8."""

    name = "resize"
    examples = ({"height": 3, "width": 3}, {"height": 1, "width": 9})

    height: Count
    """The new height."""
    width: Count
    """The new width."""

    def apply(self, spec: Spec) -> Spec:
        require_axes(spec, "height", "width")
        require_numbers(spec)
        return replace(spec.resized(height=self.height, width=self.width), **uniform_bounds(spec))

    def function(self, before: Spec, after: Spec) -> Recipe:
        dims, size = [before.dim("height"), before.dim("width")], [self.height, self.width]
        return deferred(f"{_IMPL}.resize", dims=dims, size=size, **_grid(after))


class Grayscale(KeywiseTransform):
    """Turns the three channels of an RGB image into one. A uint8 image stays uint8."""

    name = "grayscale"

    def apply(self, spec: Spec) -> Spec:
        require_axes(spec, "channel")
        require_numbers(spec)
        if spec.size("channel") != 3:
            raise UnfitError(f"it has channel={spec.size('channel')}, not the 3 of RGB")
        return replace(spec.resized(channel=1), **uniform_bounds(spec))

    def function(self, before: Spec, after: Spec) -> Recipe:
        return deferred(f"{_IMPL}.grayscale", dim=before.dim("channel"), **_grid(after))


def _is_bytes(spec: Spec) -> bool:
    """Returns whether the values are whole numbers from 0 to 255, even after a `cast`."""
    return spec.kind == "continuous" and (spec.dtype == "uint8" or spec.byte_scale == 1)


def _grid(spec: Spec) -> dict[str, Any]:
    """Returns the arguments that round and clamp a resized or gray image to `spec`'s values."""
    steps = spec.byte_scale if is_float(spec.dtype) else 1
    return {"steps": steps, "low": spec.low, "high": spec.high}
