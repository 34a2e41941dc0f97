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
    """The plan of one network: its input specs, its output width, and the recipe of its module."""

    inputs: dict[str, Spec]
    """The input specs, in the order of the module's arguments."""
    encoders: dict[str, str]
    """For each input key, a short description of the layers that encode it, for display."""
    outputs: int
    memory: int = 0
    """The width of the recurrent state, or 0 if there is none. The module takes the state as its
    last input, and appends the new state to its outputs."""
    extra_outputs: dict[str, int] = Field(default={})
    """The names and widths of further outputs for a user's loss. They follow the `outputs`."""
    recipe: Recipe
    scope: Literal["agent", "team"] = "agent"
    """`agent`: each agent is processed alone. `team`: the module gets `[..., agent, features]`
    inputs, and a mask `alive=` that is True for living agents."""
    role: Literal["policy", "critic", "mixer"] = "policy"
    """A `policy` acts. A `critic` is only read by a loss, as is a `mixer`, which no model plans."""
    section: str = "model"
    """The config section that defines the network, such as `model.critic`. The checker sets it."""
    heads: dict[str, int] = Field(default={})
    """The names and widths of the output heads in order, if the outputs are split."""
    weights: int = 0
    """A lower bound on the number of parameters, for the checker's memory estimate."""

    @property
    def widths(self) -> tuple[int, ...]:
        """The widths of the module's concatenated outputs, extra outputs and next state."""
        return (self.outputs, *self.extra_outputs.values(), self.memory)

    @property
    def width(self) -> int:
        return sum(self.widths)

    @property
    def input_width(self) -> int:
        return sum(spec.width for spec in self.inputs.values()) - self.memory


class Model(Component):
    """A kind of network, chosen by `model.type`."""

    @property
    def critic_model(self) -> "Model":
        """The model to use for critics if the config has no `model.critic`. By default this one."""
        return self

    @property
    def reach(self) -> Literal["agent", "neighbours", "team"]:
        """Whose inputs an agent's output depends on: its own, its neighbours' or its team's."""
        return "agent"

    @property
    def state_width(self) -> int:
        """The width of a policy's recurrent state, or 0 if the model is not recurrent."""
        return 0

    def policy(self, inputs: Specs, outputs: int) -> Network:
        """Plans the network that acts. Any recurrent state is the last of the `inputs`."""
        return (self.recurrent if self.state_width else self.network)(inputs, outputs)

    def recurrent(self, inputs: Specs, outputs: int) -> Network:
        """Plans a recurrent policy network. The recurrent state is the last of the `inputs`."""
        raise NotImplementedError

    def review(self, inputs: Specs) -> Iterable[Diagnostic]:
        """Returns errors and warnings about a network with these inputs."""
        return ()

    @abstractmethod
    def network(self, inputs: Specs, outputs: int) -> Network:
        """Plans a network from `inputs` to a vector of `outputs` numbers, or raises a Fault."""
