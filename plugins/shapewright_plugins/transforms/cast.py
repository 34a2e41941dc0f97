"""`cast`"""

from dataclasses import replace

from shapewright.component import KeywiseTransform, Recipe
from shapewright.component.recipe import deferred
from shapewright.component.transform import UnfitError
from shapewright.shapes import DTYPES, DType, Spec, is_float
from shapewright.shapes.dtypes import holds
from shapewright.shapes.rearranging import value_range

_LARGEST_HALF = 65504


class Cast(KeywiseTransform):
    """Changes the element type. It may round a float, but never wraps or truncates a value."""

    name = "cast"
    examples = ({"dtype": "float32"}, {"dtype": "float64"}, {"dtype": "int64"})

    dtype: DType
    """The new element type."""

    def apply(self, spec: Spec) -> Spec:
        low, high = value_range(spec)
        is_whole = spec.kind != "continuous" or not is_float(spec.dtype)
        if is_whole:
            low = DTYPES[spec.dtype].lowest if low is None else low
            high = DTYPES[spec.dtype].highest if high is None else high
        if not is_float(self.dtype) and not is_whole:
            raise UnfitError(f"{self.dtype} would cut off its fractions", option="dtype")
        if low is not None and high is not None:
            must_be_exact = spec.is_index or not is_float(self.dtype)
            overflows = self.dtype == "float16" and max(-low, high) > _LARGEST_HALF
            if overflows or (must_be_exact and not holds(self.dtype, low, high)):
                reason = f"{self.dtype} cannot hold its values, from {low:g} to {high:g}"
                raise UnfitError(
                    reason, "use a wider `dtype`, or declare `low` and `high`", "dtype"
                )
        if self.dtype == spec.dtype:
            return spec
        if spec.kind == "continuous" and spec.dtype == "uint8" and is_float(self.dtype):
            return replace(
                spec, dtype=self.dtype, low=spec.low or 0, high=spec.high or high, byte_scale=1
            )
        return replace(spec, dtype=self.dtype, byte_scale=1 if spec.byte_scale == 1 else None)

    def function(self, before: Spec, after: Spec) -> Recipe:
        return deferred("shapewright_plugins.transforms.axes_impl.cast", dtype=self.dtype)
