"""Plans the models in which agents read their living teammates, by attention or over a graph."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from shapewright.component import Network, Positive, Recipe, recipe
from shapewright.diagnostics import Diagnostic, suggest
from shapewright.shapes import Specs
from shapewright.shapes.keys import WHOLE_TEAM, group_of, is_observation
from shapewright_plugins.models.encoded.options import MISFIT, Auto, dense_weights

_MODULE = "shapewright_plugins.models.team.layers"


class _TeamModel(Auto):
    width: Annotated[int, Field(ge=1, le=8192)] = 64
    """The width of the vectors that the agents exchange."""
    layers: Annotated[int, Field(ge=1, le=64)] = 1
    """The number of attention or message-passing layers between the agents."""
    memory: Annotated[int, Field(ge=0, le=8192)] = 0
    """The width of a GRU in the policy. The agents exchange what they remember, too."""

    @property
    def state_width(self) -> int:
        return self.memory

    def recurrent(self, inputs: Specs, outputs: int) -> Network:
        *obs_keys, state = inputs
        feedforward = self.network({key: inputs[key] for key in obs_keys}, outputs)
        return feedforward.replace(
            inputs=dict(inputs),
            encoders={**feedforward.encoders, state: "the state of its GRU"},
            memory=self.memory,
            weights=feedforward.weights + 3 * self.memory * (self.width + self.memory),
            recipe=feedforward.recipe | {"memory": self.memory},
        )

    @abstractmethod
    def exchange(self, inputs: Specs) -> Recipe:
        """Returns the recipe of the attention or graph network, without the shared arguments."""

    def network(self, inputs: Specs, outputs: int) -> Network:
        base = super().network(inputs, outputs)
        team = base.recipe | {"width": self.width, "layers": self.layers} | self.exchange(inputs)
        encoded, *later = base.recipe["widths"]
        weights = dense_weights([encoded, self.width, *later]) + self.layers * 3 * self.width**2
        return Network(**dict(base) | {"scope": "team", "recipe": team, "weights": weights})


class Attention(_TeamModel):
    """Like `auto`, with self-attention over a group's living agents before the MLP."""

    name = "attention"
    examples = (
        {},
        {"width": 3, "heads": 3, "layers": 2, "hidden": []},
        {"layer_norm": "both"},
        {"memory": 3},
    )

    heads: Annotated[int, Field(ge=1, le=8192)] = 4
    """The number of attention heads. `width` must be a multiple of it."""

    @property
    def reach(self) -> Literal["team"]:
        return "team"

    def review(self, inputs: Specs) -> Iterator[Diagnostic]:
        yield from super().review(inputs)
        if self.width % self.heads:
            message = f"a `width` of {self.width} does not divide among {self.heads} heads"
            yield MISFIT(message, ".heads", ".width", help="make it a multiple of `heads`")

    def exchange(self, inputs: Specs) -> Recipe:
        return recipe(f"{_MODULE}.AttentionNetwork", heads=self.heads)


class Gnn(_TeamModel):
    """Like `auto`, but each agent also reads the mean of its living neighbours' messages."""

    name = "gnn"
    examples = (
        {},
        {"radius": 1, "position": "observation.vector", "coordinates": [0, 1], "layers": 2},
    )

    radius: Positive | None = None
    """The greatest distance to a neighbour. By default, all teammates are neighbours."""
    position: str | None = None
    """The key, after the transforms, that holds an agent's position, such as `observation.pos`."""
    coordinates: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] | None = None
    """The indices within `position` that are coordinates, such as `[2, 3]`. By default, all."""

    @property
    def reach(self) -> Literal["neighbours", "team"]:
        return "neighbours" if self.radius else "team"

    def review(self, inputs: Specs) -> Iterator[Diagnostic]:
        yield from super().review(inputs)
        leaves = _own_leaves(inputs)
        if not self.radius:
            if self.position or self.coordinates:
                message = "a position has no effect without a `radius`"
                yield MISFIT(message, ".position", ".coordinates", help="set one, or remove it")
        elif self.position is None:
            message = "a `radius` needs a `position`"
            yield MISFIT(message, ".radius", help=suggest("", leaves))
        elif (key := leaves.get(self.position)) is None:
            message = f"an agent has no leaf `{self.position}`"
            yield MISFIT(message, ".position", help=suggest(self.position, leaves))
        elif (spec := inputs[key]).kind != "continuous":
            yield MISFIT(f"`{key}` is {spec.kind}, so it has no distances", ".position")
        elif max(self.coordinates or [0]) >= spec.width:
            message = f"`{key}` is {spec}, so it has no number {max(self.coordinates or [0])}"
            yield MISFIT(message, ".coordinates", ".position", sizes=spec.sizes)

    def exchange(self, inputs: Specs) -> Recipe:
        network = recipe(f"{_MODULE}.GraphNetwork")
        if self.radius and (key := _own_leaves(inputs).get(self.position or "")):
            network |= {"radius": self.radius, "place": list(inputs).index(key)}
            network["coordinates"] = list(self.coordinates or range(inputs[key].width))
        return network


def _own_leaves(inputs: Specs) -> dict[str, str]:
    """Maps each observation input's name to its key: `observation.pos` to `red.observation.pos`."""
    keys = [key for key in inputs if group_of(key) and not key.endswith(WHOLE_TEAM)]
    return {key.partition(".")[2]: key for key in keys if is_observation(key)}
