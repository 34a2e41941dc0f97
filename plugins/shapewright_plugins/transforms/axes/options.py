"""Transforms that merge, reorder or lengthen axes."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from shapewright.component import (
    Count,
    KeywiseTransform,
    Recipe,
    UnfitError,
    deferred,
    require_axes,
    require_free,
)
from shapewright.shapes import Spec
from shapewright.shapes.rearranging import merge, reorder, unclassed, value_range

_IMPL = "shapewright_plugins.transforms.axes.functions"
_Axes = Annotated[tuple[str, ...], Field(min_length=1)]


class Flatten(KeywiseTransform):
    """Merges neighbouring feature axes into one, which is named after them: `entity_feature`."""

    name = "flatten"
    examples = ({}, {"axes": ["row", "col"]}, {"axes": ["col", "piece"]})

    axes: _Axes | None = None
    """The axes to merge, in their order. By default, all feature axes."""

    def apply(self, spec: Spec) -> Spec:
        start, stop = self._span(spec)
        name = "_".join(spec.feature_names[start:stop])
        if stop - start > 1:
            require_free(spec, name)
        return merge(spec, start, stop, name)

    def function(self, before: Spec, after: Spec) -> Recipe:
        start, stop = (place - len(before.features) for place in self._span(before))
        return deferred("torch.flatten", start_dim=start, end_dim=stop - 1)

    def _span(self, spec: Spec) -> tuple[int, int]:
        if not spec.features:
            raise UnfitError("it has no feature axes")
        names = self.axes or spec.feature_names
        require_axes(spec, *names, option="axes")
        start = spec.feature_names.index(names[0])
        if spec.feature_names[start : start + len(names)] != names:
            reason = "the axes to merge must be neighbours, each named once and in their order"
            raise UnfitError(reason, "put a `permute` before it, or reorder `axes`", "axes")
        return start, start + len(names)


class Permute(KeywiseTransform):
    """Reorders feature axes. Axes that are not named keep their places."""

    name = "permute"
    examples = ({"axes": ["col", "row"]}, {"axes": ["piece", "row", "col"]})

    axes: _Axes
    """The axes in their new order."""

    def apply(self, spec: Spec) -> Spec:
        require_axes(spec, *self.axes, option="axes")
        if len(set(self.axes)) < len(self.axes):
            raise UnfitError("an axis is named twice", "name each once", "axes")
        moved = iter(self.axes)
        return reorder(
            spec, tuple(next(moved) if n in self.axes else n for n in spec.feature_names)
        )

    def function(self, before: Spec, after: Spec) -> Recipe:
        return deferred(f"{_IMPL}.permute", dims=[before.dim(name) for name in after.feature_names])


class Pad(KeywiseTransform):
    """Pads the end of an axis to `size`: with zeros, or with the lowest class if categorical."""

    name = "pad"
    examples = ({"axis": "row", "size": 5}, {"axis": "piece", "size": 6})

    axis: str
    """The axis to lengthen."""
    size: Count
    """The size of the axis after padding."""

    def apply(self, spec: Spec) -> Spec:
        require_axes(spec, self.axis, option="axis")
        added = self.size - spec.size(self.axis)
        if added < 0:
            fix = f"use a `size` of {spec.size(self.axis)} or more"
            raise UnfitError(f"its `{self.axis}` axis is longer than {self.size}", fix, "size")
        if not added:
            return spec
        padded = spec.resized(**{self.axis: self.size})
        is_last = spec.dim(self.axis) == -1
        match spec.kind:
            case "continuous":
                low, high = value_range(spec)
                return replace(padded, low=low and min(low, 0), high=high and max(high, 0))
            case "one_hot" | "multi_one_hot" if is_last:
                return replace(padded, classes=(*spec.classes[:-1], spec.classes[-1] + added))
            case "one_hot" | "multi_one_hot":
                return unclassed(padded)
            case "multi_categorical" if is_last:
                return replace(padded, classes=spec.classes + (1,) * added)
        return padded

    def function(self, before: Spec, after: Spec) -> Recipe:
        added = self.size - before.size(self.axis)
        return deferred(f"{_IMPL}.pad", dim=before.dim(self.axis), added=added, value=before.start)
