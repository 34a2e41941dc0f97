"""The interface of an algorithm, which plans how one group of agents acts and learns."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, get_args

from pydantic import Field

from shapewright.component.base import Component, Count
from shapewright.component.frozen import Frozen
from shapewright.component.model import Model, Network
from shapewright.component.recipe import Recipe
from shapewright.component.target import Call
from shapewright.diagnostics import Code, Diagnostic
from shapewright.shapes import Axis, Kind, Spec, Specs, keys
from shapewright.shapes.batches import agent_axes

UNFIT = Code(
    "S301",
    "the algorithm does not fit the action, the model or the buffer",
    "Each algorithm declares the action kinds and layouts that it accepts. One that reads a whole "
    "team's step needs the layout `[env, time]`, since a row of `[env, time, agent]` holds one "
    "agent only. So does a network that sees the whole team. "
    "An on-policy algorithm takes no priorities, `episode` sampler or `n_step`, and cannot share a "
    "run with an off-policy one. A recurrent model needs slices, and an `n_step` of 1. An offline "
    "algorithm and a `dataset` go together.",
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
    updates: int = 0
    """Offline, the gradient steps of an iteration."""
    critic: Model | None = None
    """The config's `model.critic`, if it has one."""
    fixed: tuple[str, ...] = ()
    """The groups that have no learner. Only their observations can be read from a buffer."""

    @property
    def critic_model(self) -> Model:
        return self.critic or self.model.critic_model

    @property
    def other_learners(self) -> dict[str, Axis]:
        """The agents of each other group that learns."""
        roster = agent_axes(self.specs)
        return {name: roster[name] for name in roster if name not in (self.name, *self.fixed)}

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

    @property
    def turn(self) -> dict[str, Spec]:
        """Whether it is the agent's turn, in an env that has turns."""
        return {key: spec.over() for key, spec in self.specs.items() if key == self.key("acting")}

    @property
    def memory(self) -> dict[str, Spec]:
        """A recurrent policy's state. An algorithm stores it, and its critic may read it."""
        width = self.model.state_width
        spec = Spec("continuous", "float32", (Axis("unit", width),))
        return self.keyed({keys.HIDDEN: spec}) if width else {}

    @property
    def memory_in_acting(self) -> dict[str, Spec]:
        """The state that the policy reads, and the one that it writes."""
        return self.memory | {self.key(keys.NEXT_HIDDEN): spec for spec in self.memory.values()}

    def policy_network(self, inputs: Specs, outputs: int | Mapping[str, int]) -> Network:
        """Plans the network that acts, with a width or with named heads. It alone is recurrent."""
        heads = {} if isinstance(outputs, int) else dict(outputs)
        width = outputs if isinstance(outputs, int) else sum(heads.values())
        plan = self.model.recurrent if self.memory else self.model.network
        return plan({**inputs, **self.memory}, width).model_copy(update={"heads": heads})

    def critic_network(self, inputs: Specs, outputs: int) -> Network:
        """Plans a network that only a loss reads, with the model for critics.

        A model that sees the whole team is not also given the team's inputs side by side.
        """
        twice = [key + keys.WHOLE_TEAM for key in inputs if self.critic_model.reach == "team"]
        inputs = {key: spec for key, spec in inputs.items() if key not in twice}
        network = self.critic_model.network(inputs, outputs)
        return network.model_copy(update={"role": "critic"})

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
    """Builds a `shapewright.runtime.Learner`. The runtime adds `setup`, a `LearnerContext`."""
    statistics: tuple[str, ...] | None = None
    """The names of its other metrics, for `eval.score`. If None, the checker takes any name."""
    learner: Call | None = None
    """The user's subclass, which is built in the place of the recipe's class."""

    @property
    def policy_name(self) -> str:
        """The name of the network that acts, or nothing if there is none."""
        return next((name for name, each in self.networks.items() if each.role == "policy"), "")

    @property
    def policy_network(self) -> Network | None:
        return self.networks.get(self.policy_name)

    def has_ratio(self, group: str, network: str) -> bool:
        """Whether updates compare that network with the log-probabilities that it acted with."""
        return network == self.policy_name and f"{group}.log_prob" in self.stores


class Algorithm(Component):
    """A way to learn, chosen by `algorithm.type`."""

    on_policy: ClassVar[bool]
    """Whether it learns from the newest batch only."""

    offline: ClassVar[bool] = False
    """Whether it learns from a `dataset`, and not from an env."""

    needs_outcomes: ClassVar[bool] = True
    """Whether it reads what follows an action. If not, a dataset need not have that."""

    action_kinds: ClassVar[tuple[Kind, ...]] = get_args(Kind)

    can_be_recurrent: ClassVar[bool] = False

    presets: ClassVar[tuple[str, ...]] = ()
    """The names under which users know its variants, for messages."""

    @property
    def title(self) -> str:
        """Which of those this is."""
        return self.name

    @property
    def discount(self) -> float:
        """What the buffer discounts its n-step returns with."""
        return float(getattr(self, "gamma", 1))

    @property
    def pools_rewards(self) -> bool:
        """Whether a group learns from one reward, to which its dead agents' rewards are added."""
        return False

    @property
    def overruled(self) -> Mapping[str, str]:
        """The options that have no effect, each with the option whose value rules it out."""
        return {}

    def refuses(self, action: Spec, *, turn_based: bool) -> str | None:
        """Why it cannot learn an action that is of one of its kinds, if it cannot."""
        return None

    def needs_team_rows(self, *, has_state: bool) -> str | None:
        """Why it cannot learn from the layout `[env, time, agent]`, if it cannot."""
        return None

    def review(self, group: Group) -> Iterable[Diagnostic]:
        """Errors and warnings about its options for this group, with keys such as `.lr`."""
        return ()

    @abstractmethod
    def learning(self, group: Group) -> Learning:
        """Plans one group's networks and tensors, or raises a Fault."""


class OffPolicy(Algorithm):
    """An algorithm that learns from replay of what it collects itself."""

    on_policy = False

    updates: Count = 64
    """Gradient steps after each batch."""
    warmup_frames: Annotated[int, Field(ge=0)] = 0
    """Frames of random legal actions before any update, rounded up to whole batches."""
