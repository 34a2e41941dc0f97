"""The built-in models: an encoder for each input, then an MLP over what they give."""

from abc import abstractmethod
from dataclasses import replace
from math import prod
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from shapewright.component import Count, Model, Network, Recipe, recipe
from shapewright.shapes import AGENT, Spec, Specs
from shapewright.shapes.rearranging import value_range

_IMPL = "shapewright_plugins.models.encoded_impl"
_ENTITY, _HEIGHT, _WIDTH = "entity", "height", "width"
_Widths = Annotated[tuple[Count, ...], Field(min_length=1)]


class Encoder(NamedTuple):
    about: str
    width: int
    """How many numbers it gives."""
    layers: list[Recipe]


class Encoded(Model):
    hidden: tuple[Count, ...] = (64, 64)
    """The widths of the MLP's hidden layers."""
    activation: Literal["tanh", "relu", "elu"] = "tanh"
    """The activation after each of them."""

    @abstractmethod
    def encoder(self, spec: Spec) -> Encoder:
        """Reads one agent's value of one input."""

    def network(self, inputs: Specs, outputs: int) -> Network:
        encoders = {key: self._for_each_agent(spec) for key, spec in inputs.items()}
        return Network(
            inputs=dict(inputs),
            encoders={key: encoder.about for key, encoder in encoders.items()},
            outputs=outputs,
            recipe=recipe(
                f"{_IMPL}.EncodedNetwork",
                encoders=[encoder.layers for encoder in encoders.values()],
                widths=[sum(each.width for each in encoders.values()), *self.hidden, outputs],
                activation=self.activation,
            ),
        )

    def _for_each_agent(self, spec: Spec) -> Encoder:
        """One encoder reads every member of a whole team's input."""
        if spec.feature_names[:1] != (AGENT,):
            return self.encoder(spec)
        about, width, layers = self.encoder(replace(spec, features=spec.features[1:]))
        joined = recipe("torch.nn.Flatten", start_dim=-2)
        return Encoder(f"{about}, for each agent", width * spec.features[0].size, [*layers, joined])


class Mlp(Encoded):
    """Flattens every input, whatever its axes."""

    name = "mlp"
    examples = ({}, {"hidden": [], "activation": "relu"})

    def encoder(self, spec: Spec) -> Encoder:
        return _flat(spec)


class Auto(Encoded):
    """Picks each input's encoder from the names of its axes."""

    name = "auto"
    examples = ({}, {"hidden": [8], "entity_hidden": [4], "channels": [2]})

    entity_hidden: _Widths = (32, 32)
    """For an `entity` axis: the layers that read each row beside row 0, before the max."""
    channels: _Widths = (16, 32, 32)
    """For `height` and `width` axes: the channels of each 3x3 convolution."""

    def encoder(self, spec: Spec) -> Encoder:
        # The last axis of a multi_categorical holds choices of unlike widths, so it cannot be kept.
        names = spec.feature_names[: -1 if spec.kind == "multi_categorical" else None]
        if _HEIGHT in names and _WIDTH in names:
            return self._image(spec)
        return self._entities(spec) if _ENTITY in names else _flat(spec)

    def _entities(self, spec: Spec) -> Encoder:
        row = spec.width // _size(spec, _ENTITY)
        encoder = recipe(f"{_IMPL}.EntityEncoder", widths=[2 * row, *self.entity_hidden])
        about = f"entity encoder over {_size(spec, _ENTITY)} rows of {row}"
        return Encoder(about, self.entity_hidden[-1], [_arranged(spec, _ENTITY), encoder])

    def _image(self, spec: Spec) -> Encoder:
        sides = [_size(spec, _HEIGHT), _size(spec, _WIDTH)]
        planes = spec.width // prod(sides)
        about = f"CNN over {planes} planes of {sides[0]}x{sides[1]}"
        strides = []
        for _ in self.channels:
            # A board keeps its cells. A picture is halved until it is as small as one.
            strides.append([2 if side > 8 else 1 for side in sides])
            sides = [-(-side // stride) for side, stride in zip(sides, strides[-1], strict=True)]
        encoder = recipe(
            f"{_IMPL}.ImageEncoder", channels=[planes, *self.channels], strides=strides
        )
        is_bytes = spec.kind == "continuous" and spec.dtype == "uint8"
        arranged = _arranged(
            spec, _HEIGHT, _WIDTH, divisor=(value_range(spec)[1] or 255) if is_bytes else 1
        )
        return Encoder(about, self.channels[-1] * prod(sides), [arranged, encoder])


def _flat(spec: Spec) -> Encoder:
    return Encoder("one-hot" if spec.is_index else "flat", spec.width, [_arranged(spec)])


def _arranged(spec: Spec, *kept: str, **options: Any) -> Recipe:
    return recipe(
        f"{_IMPL}.Arrange",
        rank=len(spec.features),
        kept=[spec.feature_names.index(name) for name in kept],
        classes=list(spec.classes) if spec.is_index else [],
        start=spec.start,
        **options,
    )


def _size(spec: Spec, name: str) -> int:
    return spec.shape[spec.dim(name)]
