"""An algorithm plans how one group of agents acts and learns."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, get_args

from shapewright.component.base import Component
from shapewright.component.frozen import Frozen
from shapewright.component.model import Model, Network
from shapewright.component.recipe import Recipe
from shapewright.diagnostics import Code
from shapewright.shapes import Axis, Kind, Spec, Specs, keys

UNFIT = Code(
    "S301",
    "the algorithm does not fit the action kind or the buffer layout",
    "Each algorithm declares the action kinds and layouts that it accepts. One that reads a whole "
    "team's step needs the layout `[env, time]`, since a row of `[env, time, agent]` holds one "
    "agent only.",
)


@dataclass(frozen=True)
class Group:
    """What an algorithm is told about the group that it plans for."""

    name: str
    agents: Axis
    specs: Specs
    """Every key of one step after the transforms, of all groups."""
    agent_rows: bool
    """Whether a row of the buffer is one agent's step, not the whole team's."""
    model: Model

    def key(self, name: str) -> str:
        return f"{self.name}.{name}"

    def keyed(self, specs: Specs) -> dict[str, Spec]:
        """Puts specs that are named within the group under their whole keys."""
        return {self.key(name): spec for name, spec in specs.items()}

    @property
    def action(self) -> Spec:
        return self.specs[self.key("action")].over()

    def observations(self, owner: str) -> dict[str, Spec]:
        """The leaves of a group's observation, or of `state`, without batch axes."""
        own = [key for key in self.specs if keys.is_observation(key) and keys.under(key, owner)]
        return {key: self.specs[key].over() for key in own}

    def everything(self) -> dict[str, Spec]:
        """The global state or, without one, the observations of all agents of all groups."""
        return self.observations(keys.STATE) or {
            key + keys.WHOLE_TEAM: replace(spec, batch=(), features=spec.axes[1:])
            for key, spec in self.specs.items()
            if keys.is_observation(key)
        }


class Learning(Frozen):
    """How one group learns. Its specs have no batch axes: the checker adds those of each stage."""

    networks: dict[str, Network]
    acts: dict[str, Spec]
    """What the policy writes for each agent, besides the action."""
    stores: dict[str, Spec]
    """What the buffer holds for each agent, besides the env's keys."""
    terms: dict[str, Spec]
    """What the loss works out for each agent of a sample."""
    losses: tuple[str, ...]
    """The keys of the single numbers that it reduces the terms to."""
    recipe: Recipe
    """Builds a `shapewright.runtime.Learner`. The runtime adds `setup`."""


class Algorithm(Component):
    """Chosen by `algorithm.type`."""

    on_policy: ClassVar[bool]
    """Whether it learns from the newest batch only."""

    action_kinds: ClassVar[tuple[Kind, ...]] = get_args(Kind)

    def needs_team_rows(self, *, has_state: bool) -> str | None:
        """Why it cannot learn from the layout `[env, time, agent]`, if it cannot."""
        return None

    @abstractmethod
    def learning(self, group: Group) -> Learning:
        """Plans one group's networks and tensors, or raises a Fault."""
