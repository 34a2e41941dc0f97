"""The interface of a model, which plans a network from the specs of its inputs."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from shapewright.component.base import Component
from shapewright.component.frozen import Frozen
from shapewright.component.recipe import Recipe
from shapewright.diagnostics import Diagnostic
from shapewright.shapes import Spec, Specs


class Network(Frozen):
    """A planned network. It takes a tensor for each input, all with the same leading axes."""

    inputs: dict[str, Spec]
    """The input specs, in the order of the module's arguments."""
    encoders: dict[str, str]
    """A short description of each input's encoder."""
    outputs: int
    memory: int = 0
    """The width of the recurrent state, which is the last input and is appended to the outputs."""
    recipe: Recipe
    scope: Literal["agent", "team"] = "agent"
    """With `team`, the last leading axis is `agent`, and the module takes a mask as `alive=`."""
    role: Literal["policy", "critic"] = "policy"
    """Whether the group's policy model or its critic model planned the network."""
    section: str = "model"
    """The config section of that model. The checker fills it in."""
    heads: dict[str, int] = Field(default={})
    """The names and widths of the output heads in order, if the outputs are split."""
    weights: int = 0
    """A lower bound on the number of parameters, for the checker's memory estimate."""

    @property
    def input_width(self) -> int:
        return sum(spec.width for spec in self.inputs.values()) - self.memory


class Model(Component):
    """A kind of network, chosen by `model.type`."""

    @property
    def critic_model(self) -> "Model":
        """The model that plans the critics."""
        return self

    @property
    def reach(self) -> Literal["agent", "neighbours", "team"]:
        """Whose inputs an agent's output can depend on. Other than `agent`, it needs team scope."""
        return "agent"

    @property
    def state_width(self) -> int:
        """The width of a policy's recurrent state, or 0 if the model is not recurrent."""
        return 0

    def recurrent(self, inputs: Specs, outputs: int) -> Network:
        """Plans a recurrent policy network. The recurrent state is the last of the `inputs`."""
        raise NotImplementedError

    def review(self, inputs: Specs) -> Iterable[Diagnostic]:
        """Returns errors and warnings about a network with these inputs."""
        return ()

    @abstractmethod
    def network(self, inputs: Specs, outputs: int) -> Network:
        """Plans a network from `inputs` to a vector of `outputs` numbers, or raises a Fault."""
