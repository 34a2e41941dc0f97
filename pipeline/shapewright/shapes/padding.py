"""Padding, by which agents of unlike sizes share a group. A spec's `agent_sizes` declare it."""

from dataclasses import replace

from shapewright.shapes.axis import Axis
from shapewright.shapes.keys import is_action_mask
from shapewright.shapes.spec import Bound, Spec, Specs


def can_be_padded(spec: Spec) -> bool:
    """Whether it is an array of numbers, or a single index."""
    return spec.kind == ("continuous" if spec.features else "categorical")


def padded_size(spec: Spec) -> int:
    return spec.classes[0] if spec.is_index else spec.features[-1].size


def own_part(spec: Spec, size: int) -> Spec:
    """Returns the spec of the first `size` classes, or of the first so many along the last axis."""
    spec = replace(spec, agent_sizes=())
    if spec.is_index:
        return replace(spec, classes=(size,))

    def first(bound: Bound) -> Bound:
        return bound[:size] if isinstance(bound, tuple) else bound

    narrow = spec.resized(**{spec.features[-1].name: size})
    return replace(narrow, low=first(spec.low), high=first(spec.high))


def padding_mask(action: Spec) -> Spec:
    """Returns the `action_mask` that a padded action brings where the env has none."""
    features = action.features or (Axis("class", action.width),)
    return Spec("binary", "bool", features, agent_sizes=action.agent_sizes)


def is_padding_mask(key: str, spec: Spec) -> bool:
    """Whether a key is such a mask. It is the same at every step, and no env or file gives it."""
    return is_action_mask(key) and bool(spec.agent_sizes)


def exists(spec: Spec) -> list[list[bool]]:
    """Returns, as `[agent, size]`, which classes or places along the last axis each agent has."""
    return [[place < size for place in range(padded_size(spec))] for size in spec.agent_sizes]


def still_padded(before: Specs, after: Specs) -> dict[str, Spec]:
    """Returns a transform's specs, with `agent_sizes` only where it has kept their axis."""

    def axis_of(spec: Spec | None) -> object:
        return spec and (spec.kind, spec.classes, spec.feature_names[-1:], spec.shape[-1])

    return {
        key: spec if axis_of(spec) == axis_of(before.get(key)) else replace(spec, agent_sizes=())
        for key, spec in after.items()
    }
