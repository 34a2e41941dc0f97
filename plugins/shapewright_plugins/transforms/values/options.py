"""Transforms that change values, or how they are encoded."""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import Self

from pydantic import model_validator

from shapewright.component import (
    KeywiseTransform,
    Positive,
    Recipe,
    UnfitError,
    deferred,
    recipe,
    require_free,
    require_numbers,
)
from shapewright.shapes import DTYPES, Axis, DType, Kind, Spec, Specs, is_float
from shapewright.shapes.dtypes import holds
from shapewright.shapes.padding import exists
from shapewright.shapes.rearranging import retyped, value_range
from shapewright.shapes.spec import compact_bound, paired_bounds

_IMPL = "shapewright_plugins.transforms.values.functions"
_NORMALIZE = "shapewright_plugins.transforms.values.normalize"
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
        return replace(retyped(spec, self.dtype), byte_scale=1 if spec.byte_scale == 1 else None)

    def function(self, before: Spec, after: Spec) -> Recipe:
        return deferred(f"{_IMPL}.cast", dtype=self.dtype)


class OneHot(KeywiseTransform):
    """Turns indices into one-hots along a last axis, `class`."""

    name = "one_hot"
    examples = ({}, {"dtype": "bool"})

    dtype: DType = "float32"
    """The element type of the result."""

    def apply(self, spec: Spec) -> Spec:
        if not spec.is_index:
            already = " already" if spec.kind.endswith("one_hot") else ", not an index"
            raise UnfitError(f"it is {spec.kind}{already}")
        is_single = spec.kind == "categorical"
        kept = replace(spec, features=spec.features if is_single else spec.features[:-1])
        require_free(kept, "class")
        features = (*kept.features, Axis("class", sum(spec.classes)))
        kind: Kind = "one_hot" if is_single else "multi_one_hot"
        return Spec(kind, self.dtype, features, spec.batch, spec.classes)

    def function(self, before: Spec, after: Spec) -> Recipe:
        classes = before.classes[0] if before.kind == "categorical" else list(before.classes)
        return deferred(f"{_IMPL}.one_hot", classes=classes, start=before.start, dtype=self.dtype)


class Scale(KeywiseTransform):
    """Gives `factor * x + offset`, as floats."""

    name = "scale"
    examples = ({"factor": 0.1}, {"factor": -3, "offset": 0.7})

    factor: float = 1.0
    """What each value is multiplied by."""
    offset: float = 0.0
    """The number that is added after multiplying by `factor`."""

    def apply(self, spec: Spec) -> Spec:
        require_numbers(spec)
        if not self.factor:
            raise UnfitError("a `factor` of 0 would erase it", "use another", "factor")
        return _mapped(_as_floats(spec), lambda x: self.factor * x + self.offset)

    def function(self, before: Spec, after: Spec) -> Recipe:
        options = {"factor": self.factor, "offset": self.offset, "dtype": after.dtype}
        return deferred(f"{_IMPL}.scale", **options, low=after.low, high=after.high)


class Clip(KeywiseTransform):
    """Limits values to a range."""

    name = "clip"
    examples = ({"low": 0, "high": 1}, {"high": 0.1})

    low: float | None = None
    """The lower bound: smaller values are raised to it. By default there is none."""
    high: float | None = None
    """The upper bound: larger values are lowered to it. By default there is none."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low is None and self.high is None:
            raise ValueError("should have `low`, `high` or both")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError("should have `low` below `high`")
        return self

    def apply(self, spec: Spec) -> Spec:
        require_numbers(spec)
        for name, bound in (("low", self.low), ("high", self.high)):
            fits = bound is None or (bound.is_integer() and holds(spec.dtype, bound, bound))
            if not fits and not is_float(spec.dtype):
                raise UnfitError(f"{spec.dtype} cannot hold {bound:g}", "`cast` it first", name)
        low, high = -inf if self.low is None else self.low, inf if self.high is None else self.high
        return _mapped(replace(spec, byte_scale=None), lambda x: min(max(x, low), high))

    def function(self, before: Spec, after: Spec) -> Recipe:
        return deferred(f"{_IMPL}.bounded", low=self.low, high=self.high)


class Normalize(KeywiseTransform):
    """Standardises each element by its running mean and standard deviation over living agents."""

    name = "normalize"
    stateless = False
    has_statistics = True
    examples = ({}, {"clip": 0.5})

    clip: Positive = 10.0
    """Results are limited to this many standard deviations."""

    def apply(self, spec: Spec) -> Spec:
        require_numbers(spec)
        return replace(_as_floats(spec), low=-self.clip, high=self.clip)

    def function(self, before: Spec, after: Spec) -> Recipe:
        shape = list(before.feature_shape)
        made = recipe(f"{_NORMALIZE}.Standardiser", shape=shape, clip=self.clip, dtype=after.dtype)
        return made | {"exists": exists(before)} if before.agent_sizes else made

    def recipe(self, before: Specs, after: Specs) -> Recipe:
        return super().recipe(before, after) | {"_target_": f"{_NORMALIZE}.Normalize"}


def _as_floats(spec: Spec) -> Spec:
    if spec.dtype == "uint8":
        spec = replace(spec, low=spec.low or 0, high=255 if spec.high is None else spec.high)
    return replace(spec, dtype="float64" if spec.dtype == "float64" else "float32", byte_scale=None)


def _mapped(spec: Spec, function: Callable[[float], float]) -> Spec:
    pairs = [(function(low), function(high)) for low, high in paired_bounds(spec.low, spec.high)]
    low, high = (compact_bound([pick(pair) for pair in pairs]) for pick in (min, max))
    return replace(spec, low=low, high=high)
