"""A model turns the specs that a network reads into a recipe for it."""

from abc import abstractmethod
from collections.abc import Iterable

from shapewright.component.base import Component
from shapewright.component.frozen import Frozen
from shapewright.component.recipe import Recipe
from shapewright.diagnostics import Diagnostic
from shapewright.shapes import Spec, Specs


class Network(Frozen):
    """One agent's network. It takes a tensor for each input, all with the same leading axes."""

    inputs: dict[str, Spec]
    """In the order of the module's arguments."""
    encoders: dict[str, str]
    """How each input is read, in a few words."""
    outputs: int
    recipe: Recipe

    @property
    def input_width(self) -> int:
        return sum(spec.width for spec in self.inputs.values())


class Model(Component):
    """Chosen by `model.type`."""

    def review(self, inputs: Specs) -> Iterable[Diagnostic]:
        """Errors and warnings about what one of its networks is to read."""
        return ()

    @abstractmethod
    def network(self, inputs: Specs, outputs: int) -> Network:
        """Plans a network from `inputs` to a vector of `outputs` numbers, or raises a Fault."""
