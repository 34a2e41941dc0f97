"""The specs of a stochastic policy's network outputs and raw actions, for each kind of action."""

from typing import NamedTuple

from shapewright.component import Group, Network
from shapewright.shapes import Axis, Spec


class Head(NamedTuple):
    """The specs of a stochastic policy's outputs and raw actions."""

    name: str
    """The name of the network's output: `logits`, or `loc_scale` for continuous actions."""
    output: Spec
    raw_action: Spec
    """The spec of the flat vector that is sampled, before it is converted to the env's action."""


def head_for(action: Spec) -> Head:
    def floats(name: str, size: int) -> Spec:
        return Spec("continuous", "float32", (Axis(name, size),))

    if choices := action.choices:
        raw_action = Spec(
            "multi_categorical", "int64", (Axis("choice", len(choices)),), classes=choices
        )
        return Head("logits", floats("logit", sum(choices)), raw_action)
    if action.kind == "binary":
        raw_action = Spec("binary", "float32", (Axis("bit", action.width),))
        return Head("logits", floats("logit", action.width), raw_action)
    return Head("loc_scale", floats("parameter", 2 * action.width), floats("number", action.width))


def stochastic_actor(group: Group) -> Network:
    """Plans a network that maps a group's observations to the parameters of a distribution."""
    return group.policy_network(group.observations(group.name), head_for(group.action).output.width)
