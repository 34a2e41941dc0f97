"""What is left of a spec's kind when its feature axes are merged or reordered."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

from shapewright.shapes.axis import Axis
from shapewright.shapes.spec import Bound, Spec


def merge(spec: Spec, start: int, stop: int, name: str) -> Spec:
    """Merges the neighbouring feature axes `start:stop` into one."""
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


def unclassed(spec: Spec) -> Spec:
    """The most that is still true of a spec once its last axis has lost its meaning."""
    match spec.kind:
        case "one_hot" | "multi_one_hot":
            return replace(spec, kind="binary", classes=())
        case "multi_categorical":
            return replace(spec, kind="categorical", classes=(max(spec.classes),))
    return replace(spec, **uniform_bounds(spec))


def uniform_bounds(spec: Spec) -> dict[str, Any]:
    """The tightest `low` and `high` that hold for every element."""
    low, high = value_range(spec) if spec.kind == "continuous" else (None, None)
    return {"low": low, "high": high}


def value_range(spec: Spec) -> tuple[float | None, float | None]:
    """The least and the greatest value that any element can have. None where there is no limit."""
    if spec.is_index:
        return spec.start, spec.start + max(spec.classes) - 1
    if spec.kind != "continuous":
        return 0, 1
    return _extreme(spec.low, min), _extreme(spec.high, max)


def _extreme(bound: Bound, pick: Callable[[tuple[float, ...]], float]) -> float | None:
    return pick(bound) if isinstance(bound, tuple) else bound
