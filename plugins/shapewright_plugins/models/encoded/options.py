"""Plans the models that have an encoder for each input, and an MLP over the joined encodings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from shapewright.component import Count, Model, Network, Recipe, recipe
from shapewright.diagnostics import Code, Diagnostic
from shapewright.shapes import AGENT, Spec, Specs
from shapewright.shapes.keys import WHOLE_TEAM, is_observation
from shapewright.shapes.rearranging import value_range

_MODULE = "shapewright_plugins.models.encoded.layers"
_ENTITY, _HEIGHT, _WIDTH = "entity", "height", "width"
_MAX_FLAT = 4096
_MAX_WEIGHTS = 2**28
_MIN_NORM_WIDTH = 3
"""The fewest features that a layer norm may have. With fewer, it erases almost everything."""
_Args = Sequence[Mapping[str, Any]]
_Widths = Annotated[tuple[Count, ...], Field(min_length=1)]


MISFIT = Code(
    "S302",
    "the model does not fit the observation",
    "A CNN needs axes named `height` and `width`: an axis's role is never guessed from its size. "
    f"No layer may have more than {_MAX_WEIGHTS:,} weights. A layer norm needs at least "
    f"{_MIN_NORM_WIDTH} numbers, because it would erase almost all information in fewer.",
)
FLATTENED = Code(
    "S303",
    "a large observation of several axes is flattened",
    f"`model=auto` picks an encoder by the names of axes. An input of over {_MAX_FLAT:,} numbers "
    "along several axes without such names is usually an image, from which an MLP learns "
    "little. Name its axes, or flatten it explicitly with `flatten` or `model=mlp`.",
    "warning",
)


class Encoder(NamedTuple):
    """The recipes of the layers that encode one network input as a vector of `width` numbers."""

    description: str
    width: int
    layers: list[Recipe]


class _Encoded(Model):
    """The base of the models that encode each input as a vector, and pass those through an MLP."""

    hidden: tuple[Count, ...] = (64, 64)
    """The widths of the MLP's hidden layers."""
    activation: Literal["tanh", "relu", "elu"] = "relu"
    """The activation after each hidden layer."""
    layer_norm: Literal["none", "inputs", "hidden", "both"] = "none"
    """Where layer norm is applied. `inputs` covers continuous observations of 3+ numbers."""

    def encoder(self, spec: Spec) -> Encoder:
        """Chooses the layers that turn one agent's input with this spec into a flat vector."""
        return Encoder("one-hot" if spec.is_index else "flat", spec.width, [arranged(spec)])

    def review(self, inputs: Specs) -> Iterator[Diagnostic]:
        if self.layer_norm == "inputs" and not any(map(self._has_norm, inputs, inputs.values())):
            message = f"no input is a continuous observation of {_MIN_NORM_WIDTH} or more numbers"
            yield MISFIT(message, ".layer_norm", help="join leaves with `concat`, or use `hidden`")
        narrowest = min(self.hidden, default=_MIN_NORM_WIDTH)
        if self.layer_norm in ("hidden", "both") and narrowest < _MIN_NORM_WIDTH:
            message = f"a layer norm needs hidden layers of {_MIN_NORM_WIDTH} or more units"
            yield MISFIT(message, ".layer_norm", ".hidden", help="widen them, or remove the norm")
        widths = {key: self._input_encoder(key, spec).width for key, spec in inputs.items()}
        if (weights := max(map(prod, pairwise([1, *self.hidden, 1])))) > _MAX_WEIGHTS:
            yield MISFIT(f"`hidden` asks for {weights:,} weights in one layer", ".hidden")
        elif (weights := sum(widths.values()) * (*self.hidden, 1)[0]) > _MAX_WEIGHTS:
            key = max(widths, key=widths.__getitem__)
            message = f"{self.name} would need {weights:,} weights in one layer to read `{key}`"
            fix = "make it smaller with `resize`, or name its axes and use `model=auto`"
            yield MISFIT(message, ".type", _config_key(key), label=f"it is {inputs[key]}", help=fix)

    def network(self, inputs: Specs, outputs: int) -> Network:
        encoders = {key: self._input_encoder(key, spec) for key, spec in inputs.items()}
        widths = [sum(encoder.width for encoder in encoders.values()), *self.hidden, outputs]
        return Network(
            inputs=dict(inputs),
            encoders={key: encoder.description for key, encoder in encoders.items()},
            outputs=outputs,
            weights=dense_weights(widths),
            recipe=recipe(
                f"{_MODULE}.EncodedNetwork",
                encoders=[encoder.layers for encoder in encoders.values()],
                widths=widths,
                activation=self.activation,
                **{"layer_norm": True} if self.layer_norm in ("hidden", "both") else {},
            ),
        )

    def _input_encoder(self, key: str, spec: Spec) -> Encoder:
        """Plans the layers that encode one input, with any layer norm, separately per agent."""
        text, width, layers = self.encoder(agent_spec := _of_one_agent(spec))
        if self._has_norm(key, spec):
            norm = recipe("torch.nn.LayerNorm", normalized_shape=width)
            text, layers = f"{text}, layer norm", [*layers, norm]
        if agent_spec is spec:
            return Encoder(text, width, layers)
        joined = recipe("torch.nn.Flatten", start_dim=-2)
        return Encoder(f"{text}, for each agent", width * spec.features[0].size, [*layers, joined])

    def _has_norm(self, key: str, spec: Spec) -> bool:
        return (
            self.layer_norm in ("inputs", "both")
            and is_observation(key.removesuffix(WHOLE_TEAM))
            and spec.kind == "continuous"
            and min([self.encoder(_of_one_agent(spec)).width, *spec.agent_sizes]) >= _MIN_NORM_WIDTH
        )


class Mlp(_Encoded):
    """An MLP that flattens every input, whatever its axes."""

    name = "mlp"
    examples: ClassVar[_Args] = ({}, {"hidden": []}, {"activation": "tanh"}, {"layer_norm": "both"})


class Auto(_Encoded):
    """A model that picks each input's encoder from the names of its axes."""

    name = "auto"
    examples: ClassVar[_Args] = (
        {},
        {"hidden": [8], "entity_hidden": [4], "channels": [2]},
        {"hidden": [3], "layer_norm": "both"},
    )

    entity_hidden: _Widths = (32, 32)
    """Layer widths of the MLP that encodes each entity of an `entity` axis, before max pooling."""
    channels: _Widths = (16, 32, 32)
    """The output channels of each 3x3 convolution, for inputs with `height` and `width` axes."""

    def review(self, inputs: Specs) -> Iterator[Diagnostic]:
        yield from super().review(inputs)
        for key, spec in inputs.items():
            is_large = len(spec.features) > 1 and spec.width > _MAX_FLAT and AGENT not in spec.names
            if is_large and not _is_image(spec) and _ENTITY not in spec.names:
                message = f"`{key}` is {spec}, which will be read as {spec.width:,} flat numbers"
                fix = "name its axes `height`, `width` and `channel`, or `entity`, in `shape`"
                yield FLATTENED(message, _config_key(key), help=fix)

    def encoder(self, spec: Spec) -> Encoder:
        if _is_image(spec):
            return self._image(spec)
        return self._entities(spec) if _ENTITY in _separable(spec) else super().encoder(spec)

    def _entities(self, spec: Spec) -> Encoder:
        row = spec.width // spec.size(_ENTITY)
        encoder = recipe(f"{_MODULE}.EntityEncoder", widths=[row, *self.entity_hidden])
        text = f"entity encoder over {spec.size(_ENTITY)} rows of {row}"
        return Encoder(text, self.entity_hidden[-1], [arranged(spec, _ENTITY), encoder])

    def _image(self, spec: Spec) -> Encoder:
        sides = [spec.size(_HEIGHT), spec.size(_WIDTH)]
        planes = spec.width // prod(sides)
        text = f"CNN over {planes} planes of {sides[0]}x{sides[1]}"
        strides = []
        for _ in self.channels:
            # A large side is halved. A small side, such as a board's, keeps all its cells.
            strides.append([2 if side > 8 else 1 for side in sides])
            sides = [-(-side // stride) for side, stride in zip(sides, strides[-1], strict=True)]
        cnn = recipe(f"{_MODULE}.ImageEncoder", channels=[planes, *self.channels], strides=strides)
        layers = [arranged(spec, _HEIGHT, _WIDTH), cnn]
        return Encoder(text, self.channels[-1] * prod(sides), layers)


class Cnn(Auto):
    """Like `auto`, but refuses a config in which no input is an image."""

    name = "cnn"

    def review(self, inputs: Specs) -> Iterator[Diagnostic]:
        if any(map(_is_image, inputs.values())):
            yield from super().review(inputs)
            return
        key, spec = next(iter(inputs.items()))
        message = f"cnn needs `height` and `width` axes, but `{key}` is {spec}"
        fix = "name the axes in `shape` and do not flatten them, or use `model=auto`"
        yield MISFIT(message, ".type", _config_key(key), help=fix)


class _Recurrent(Auto):
    examples = ({}, {"hidden": [], "units": 1}, {"layer_norm": "hidden"})

    units: Annotated[int, Field(ge=1, le=8192)] = 64
    """The width of the recurrent layer."""

    layers_class: ClassVar[str]
    gates: ClassVar[int]
    state_vectors: ClassVar[int]

    @property
    def state_width(self) -> int:
        return self.state_vectors * self.units

    def recurrent(self, inputs: Specs, outputs: int) -> Network:
        *obs_keys, state = inputs
        feedforward = self.network({key: inputs[key] for key in obs_keys}, outputs)
        *widths, _ = feedforward.recipe["widths"]
        cell = self.gates * self.units * (widths[-1] + self.units)
        return Network(
            inputs=dict(inputs),
            encoders={**feedforward.encoders, state: f"the state of its {self.name.upper()}"},
            outputs=outputs,
            memory=self.state_width,
            weights=dense_weights(widths) + cell + self.units * outputs,
            recipe=feedforward.recipe | recipe(f"{_MODULE}.{self.layers_class}", units=self.units),
        )


class Gru(_Recurrent):
    """Like `auto`, with a GRU before the policy's last layer. It trains on slices of episodes."""

    name = "gru"
    layers_class = "RecurrentNetwork"
    gates, state_vectors = 3, 1


class Lstm(_Recurrent):
    """Like `gru`, with an LSTM. Its state is the hidden state and the cell state, concatenated."""

    name = "lstm"
    layers_class = "LstmNetwork"
    gates, state_vectors = 4, 2


def with_layer_norm(model: Model) -> Model:
    """Returns a built-in model with `layer_norm: hidden`, unless the config sets that option."""
    if not isinstance(model, _Encoded) or "layer_norm" in model.model_fields_set:
        return model
    is_wide_enough = min(model.hidden, default=0) >= _MIN_NORM_WIDTH
    return model.model_copy(update={"layer_norm": "hidden"}) if is_wide_enough else model


def dense_weights(widths: Sequence[int]) -> int:
    return sum(map(prod, pairwise(widths)))


def _of_one_agent(spec: Spec) -> Spec:
    return replace(spec, features=spec.features[1:]) if spec.feature_names[:1] == (AGENT,) else spec


def _separable(spec: Spec) -> tuple[str, ...]:
    return spec.feature_names[: -1 if spec.kind == "multi_categorical" else None]


def _is_image(spec: Spec) -> bool:
    return {_HEIGHT, _WIDTH} <= set(_separable(spec))


def _config_key(key: str) -> str:
    return f"specs.{key.removesuffix(WHOLE_TEAM)}"


def arranged(spec: Spec, *kept: str) -> Recipe:
    """Plans the layer that flattens all axes except `kept`, and scales bytes to [0, 1]."""
    is_bytes = spec.kind == "continuous" and spec.dtype == "uint8"
    return recipe(
        f"{_MODULE}.Arrange",
        rank=len(spec.features),
        kept=[spec.feature_names.index(name) for name in kept],
        classes=list(spec.classes) if spec.is_index else [],
        start=spec.start,
        divisor=(value_range(spec)[1] or 255) if is_bytes else 1,
    )
