"""Padding lets agents of different sizes share a group. A spec's `agent_sizes` declares it."""

from dataclasses import replace

from shapewright.shapes.keys import is_action_mask
from shapewright.shapes.spec import Axis, Bound, Spec, Specs


def can_be_padded(spec: Spec) -> bool:
    """Returns whether a spec may have `agent_sizes`: a continuous array, or one class index."""
    return spec.kind == ("continuous" if spec.features else "categorical")


def padded_size(spec: Spec) -> int:
    return spec.classes[0] if spec.is_index else spec.features[-1].size


def unpadded(spec: Spec, size: int) -> Spec:
    """Returns the unpadded spec of an agent with `size` classes, or a last axis of that size."""
    spec = replace(spec, agent_sizes=())
    if spec.is_index:
        return replace(spec, classes=(size,))

    def first(bound: Bound) -> Bound:
        return bound[:size] if isinstance(bound, tuple) else bound

    narrow = spec.resized(**{spec.features[-1].name: size})
    return replace(narrow, low=first(spec.low), high=first(spec.high))


def padding_mask(action: Spec) -> Spec:
    """Returns the spec of the `action_mask` that hides an action's padding, if the env has none."""
    features = action.features or (Axis("class", action.width),)
    return Spec("binary", "bool", features, agent_sizes=action.agent_sizes)


def is_padding_mask(key: str, spec: Spec) -> bool:
    """Returns whether a key is an action mask that only hides padding, and is not the env's own."""
    return is_action_mask(key) and bool(spec.agent_sizes)


def exists(spec: Spec) -> list[list[bool]]:
    """Returns `[agent][entry]` flags for a padded spec: True if real, False for padding."""
    return [[place < size for place in range(padded_size(spec))] for size in spec.agent_sizes]


def still_padded(before: Specs, after: Specs) -> dict[str, Spec]:
    """Returns a transform's output specs, without `agent_sizes` if the padded axis changed."""

    def axis_of(spec: Spec | None) -> object:
        return spec and (spec.kind, spec.classes, spec.feature_names[-1:], spec.shape[-1])

    return {
        key: spec if axis_of(spec) == axis_of(before.get(key)) else replace(spec, agent_sizes=())
        for key, spec in after.items()
    }
