"""Transforms that follow an episode from step to step."""

from dataclasses import replace
from typing import Annotated, ClassVar

from pydantic import Field

from shapewright.component import (
    CANNOT_APPLY,
    Count,
    KeywiseTransform,
    Recipe,
    Transform,
    deferred,
    recipe,
    require_axes,
    require_free,
)
from shapewright.diagnostics import Fault
from shapewright.shapes import Axis, Spec, Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.rearranging import joined

_IMPL = "shapewright_plugins.transforms.episodes.step_limit"


class StackFrames(KeywiseTransform):
    """Stacks the last `n` observations, oldest first. A reset fills the stack with copies."""

    name = "stack_frames"
    stateless = False
    examples = ({"n": 2}, {"n": 1}, {"n": 3, "axis": "piece"}, {"n": 4, "axis": "channel"})

    n: Annotated[int, Field(ge=1, le=1024)]
    """The number of observations in a stack."""
    axis: str | None = None
    """The axis to concatenate the observations along. By default, a new first axis, `frame`."""

    @property
    def frames(self) -> int:
        return self.n

    def apply(self, spec: Spec) -> Spec:
        if self.axis is None:
            require_free(spec, "frame")
            return replace(spec, features=(Axis("frame", self.n), *spec.features))
        require_axes(spec, self.axis, option="axis")
        return joined([spec] * self.n, spec.dim(self.axis))

    def function(self, before: Spec, after: Spec) -> Recipe:
        if self.axis is None:
            return deferred("torch.stack", dim=after.dim("frame"))
        return deferred("torch.cat", dim=after.dim(self.axis))

    def recipe(self, before: Specs, after: Specs) -> Recipe:
        return super().recipe(before, after) | recipe("shapewright.runtime.StackFrames", n=self.n)


class StepLimit(Transform):
    """Truncates episodes after `steps` steps. The last step is bootstrapped, not terminal."""

    name = "step_limit"
    frames: ClassVar[int] = 1
    stateless = False
    in_place = True
    examples = ({"steps": 1}, {"steps": 2})

    steps: Count
    """The most steps that an episode may have."""

    def rule(self, specs: Specs) -> Specs:
        if self.keys:
            message = "step_limit ends the episode for all agents, so it takes no `keys`"
            raise Fault(CANNOT_APPLY(message, ".keys", help="remove them"))
        return specs

    def recipe(self, before: Specs, after: Specs) -> Recipe:
        return recipe(f"{_IMPL}.StepLimit", steps=self.steps, groups=list(agent_axes(before)))
