"""Derives a spec's kind and bounds when its feature axes are merged, reordered or concatenated."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any, cast

from shapewright.shapes.dtypes import DType, common_dtype
from shapewright.shapes.spec import Axis, Bound, Spec, compact_bound, paired_bounds


def merge(spec: Spec, start: int, stop: int, name: str) -> Spec:
    """Returns the spec with the feature axes `start:stop` flattened into one axis called `name`."""
    before, merged, after = spec.features[:start], spec.features[start:stop], spec.features[stop:]
    result = replace(spec, features=(*before, Axis(name, prod(a.size for a in merged)), *after))
    repeats = prod(axis.size for axis in merged[:-1])
    if after or repeats == 1 or spec.kind == "categorical":
        return result
    return replace(
        result,
        kind="multi_one_hot" if spec.kind == "one_hot" else spec.kind,
        classes=spec.classes * repeats,
        **uniform_bounds(spec),
    )


def reorder(spec: Spec, names: tuple[str, ...]) -> Spec:
    """Puts the feature axes in the given order."""
    features = tuple(spec.features[spec.feature_names.index(name)] for name in names)
    result = replace(spec, features=features)
    if names[-1:] == spec.feature_names[-1:] or spec.kind == "categorical":
        return result
    return unclassed(result)


def joined(parts: Sequence[Spec], dim: int) -> Spec:
    """Concatenates specs along the feature axis `dim`, which is negative.

    The other axes must agree. Class indices may be joined only with indices of the same `start`.
    """
    first = parts[0]
    name = first.features[dim].name
    result = replace(
        first.resized(**{name: sum(part.shape[dim] for part in parts)}),
        dtype=common_dtype([part.dtype for part in parts]),
    )
    if len({(part.dtype, part.byte_scale) for part in parts}) > 1:
        result = replace(result, byte_scale=None)
    is_alike = len({(part.kind, part.classes) for part in parts}) == 1
    keeps_classes = is_alike and first.classes and (dim != -1 or first.kind == "categorical")
    if len(parts) == 1 or keeps_classes:
        return result
    if dim == -1 and first.is_index:
        rows = [p.classes * (p.shape[-1] if p.kind == "categorical" else 1) for p in parts]
        return replace(result, kind="multi_categorical", classes=sum(rows, ()))
    if dim == -1 and all(part.classes for part in parts):
        return replace(result, kind="multi_one_hot", classes=sum((p.classes for p in parts), ()))
    if first.is_index:
        return replace(result, kind="categorical", classes=(max(max(p.classes) for p in parts),))
    if all(part.kind != "continuous" for part in parts):
        return replace(result, kind="binary", classes=())
    ranges = [paired_bounds(*value_range(retyped(part, result.dtype)))[0] for part in parts]
    lows, highs = zip(*ranges, strict=True)
    low, high = compact_bound([min(lows)]), compact_bound([max(highs)])
    return replace(result, kind="continuous", classes=(), low=low, high=high)


def retyped(spec: Spec, dtype: DType) -> Spec:
    """Returns the spec cast to `dtype`. Bounds are first rounded to the old dtype's precision."""
    code = {"float16": "e", "float32": "f"}.get(spec.dtype)

    def rounded(bound: Bound) -> Bound:
        if isinstance(bound, tuple):
            return tuple(cast(float, rounded(limit)) for limit in bound)
        try:
            return struct.unpack(code, struct.pack(code, bound))[0] if code and bound else bound
        except OverflowError:
            return bound

    if dtype == spec.dtype:
        return spec
    return replace(spec, dtype=dtype, low=rounded(spec.low), high=rounded(spec.high))


def unclassed(spec: Spec) -> Spec:
    """Returns a spec valid after its last axis moves: one-hots become binary, bounds scalar."""
    match spec.kind:
        case "one_hot" | "multi_one_hot":
            return replace(spec, kind="binary", classes=())
        case "multi_categorical":
            return replace(spec, kind="categorical", classes=(max(spec.classes),))
    return replace(spec, **uniform_bounds(spec))


def uniform_bounds(spec: Spec) -> dict[str, Any]:
    """Returns `{low, high}`: two scalars that bound all elements, or None where there is none."""
    low, high = value_range(spec) if spec.kind == "continuous" else (None, None)
    return {"low": low, "high": high}


def value_range(spec: Spec) -> tuple[float | None, float | None]:
    """Returns the least and the greatest value of any element, or None where there is no limit."""
    if spec.is_index:
        return spec.start, spec.start + max(spec.classes) - 1
    if spec.kind != "continuous":
        return 0, 1
    low = min(spec.low) if isinstance(spec.low, tuple) else spec.low
    return low, max(spec.high) if isinstance(spec.high, tuple) else spec.high
