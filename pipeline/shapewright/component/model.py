"""The interface of a model, which turns the specs that a network reads into a recipe for it."""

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
    """In the order of the module's arguments."""
    encoders: dict[str, str]
    """How each input is read, in a few words."""
    outputs: int
    memory: int = 0
    """If it is recurrent, the width of its last input: its state, which follows its outputs too."""
    recipe: Recipe
    scope: Literal["agent", "team"] = "agent"
    """A `team` network's last leading axis is the agents'. It takes their mask as `alive=`."""
    role: Literal["policy", "critic"] = "policy"
    """Which of a group's models has planned it."""
    section: str = "model"
    """Where the config sets that model. The checker fills it in."""
    heads: dict[str, int] = Field(default={})
    """The names and widths of the parts of its outputs, in order, if they have parts."""
    weights: int = 0
    """At least how many parameters it has, for the checker's memory rule."""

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
        """Whose inputs an agent's output can depend on. Beyond `agent`, its scope is `team`."""
        return "agent"

    @property
    def state_width(self) -> int:
        """How many numbers a policy carries from step to step."""
        return 0

    def recurrent(self, inputs: Specs, outputs: int) -> Network:
        """Plans a policy's network, where `state_width` is not 0. The state is its last input."""
        raise NotImplementedError

    def review(self, inputs: Specs) -> Iterable[Diagnostic]:
        """Errors and warnings about what one of its networks is to read."""
        return ()

    @abstractmethod
    def network(self, inputs: Specs, outputs: int) -> Network:
        """Plans a network from `inputs` to a vector of `outputs` numbers, or raises a Fault."""
