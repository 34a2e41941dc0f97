"""`flatten`"""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from shapewright.component import KeywiseTransform, Recipe
from shapewright.component.recipe import deferred
from shapewright.component.transform import UnfitError, require_axes
from shapewright.shapes import Spec
from shapewright.shapes.rearranging import merge


class Flatten(KeywiseTransform):
    """Merges neighbouring feature axes into one, which is named after them: `entity_feature`."""

    name = "flatten"
    examples = ({}, {"axes": ["row", "col"]}, {"axes": ["col", "piece"]})

    axes: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The axes to merge, in their order. By default, all feature axes."""

    def named_axes(self) -> Iterable[tuple[str, str]]:
        return [(f"axes.{place}", name) for place, name in enumerate(self.axes or ())]

    def apply(self, spec: Spec) -> Spec:
        start, stop = self._span(spec)
        name = "_".join(spec.feature_names[start:stop])
        if stop - start > 1 and name in spec.feature_names:
            raise UnfitError(f"it has an axis `{name}` already", "rename that axis")
        return merge(spec, start, stop, name)

    def function(self, before: Spec, after: Spec) -> Recipe:
        start, stop = (place - len(before.features) for place in self._span(before))
        return deferred("torch.flatten", start_dim=start, end_dim=stop - 1)

    def _span(self, spec: Spec) -> tuple[int, int]:
        if not spec.features:
            raise UnfitError("it has no feature axes")
        names = self.axes or spec.feature_names
        require_axes(spec, names, "axes")
        start = spec.feature_names.index(names[0])
        if spec.feature_names[start : start + len(names)] != names:
            reason = "the axes to merge must be neighbours, each named once and in their order"
            raise UnfitError(reason, "put a `permute` before it, or reorder `axes`", "axes")
        return start, start + len(names)
