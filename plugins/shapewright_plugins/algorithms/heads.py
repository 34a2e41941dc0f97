"""What a stochastic policy's network gives for each kind of action, and what is drawn from it."""

from typing import NamedTuple

from shapewright.shapes import Axis, Spec


class Head(NamedTuple):
    """The specs of a stochastic policy's outputs and draws."""

    name: str
    """The key of the network's output, within the group."""
    output: Spec
    draw: Spec
    """What is drawn: one flat vector, which is then put into the declared form."""


def head_for(action: Spec) -> Head:
    def floats(name: str, size: int) -> Spec:
        return Spec("continuous", "float32", (Axis(name, size),))

    if choices := action.choices:
        draw = Spec("multi_categorical", "int64", (Axis("choice", len(choices)),), classes=choices)
        return Head("logits", floats("logit", sum(choices)), draw)
    if action.kind == "binary":
        draw = Spec("binary", "float32", (Axis("bit", action.width),))
        return Head("logits", floats("logit", action.width), draw)
    return Head("loc_scale", floats("parameter", 2 * action.width), floats("number", action.width))
