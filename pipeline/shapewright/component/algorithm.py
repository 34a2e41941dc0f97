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
    "Each algorithm declares the action kinds and layouts that it accepts. An algorithm or a "
    "network that reads a whole team's step needs the layout `[env, time]`, since a row of "
    "`[env, time, agent]` holds only one agent. "
    "An on-policy algorithm takes no priorities, `episode` sampler or `n_step`, and cannot share a "
    "run with an off-policy algorithm. A recurrent model needs slices, and an `n_step` of 1. An "
    "offline algorithm needs a `dataset`, and a `dataset` needs an offline algorithm.",
)


@dataclass(frozen=True)
class Group:
    """Describes the group of agents that an algorithm plans for."""

    name: str
    agents: Axis
    specs: Specs
    """The specs of one step after the transforms, for all groups."""
    agent_rows: bool
    """Whether a row of the buffer is one agent's step, not the whole team's."""
    model: Model
    updates: int = 0
    """The gradient steps in each iteration of an offline run."""
    critic: Model | None = None
    """The config's `model.critic`, if it has one."""
    fixed: tuple[str, ...] = ()
    """The groups that have no learner. Only their observations can be read from a buffer."""

    @property
    def critic_model(self) -> Model:
        return self.critic or self.model.critic_model

    @property
    def other_learners(self) -> dict[str, Axis]:
        """The agent axis of each other group that learns."""
        axes = agent_axes(self.specs)
        return {name: axes[name] for name in axes if name not in (self.name, *self.fixed)}

    def key(self, name: str) -> str:
        return f"{self.name}.{name}"

    def keyed(self, specs: Specs) -> dict[str, Spec]:
        """Prefixes each key with the group's name."""
        return {self.key(name): spec for name, spec in specs.items()}

    @property
    def action(self) -> Spec:
        return self.specs[self.key("action")].over()

    def observations(self, owner: str) -> dict[str, Spec]:
        """Returns the observed leaves of the group `owner`, or of `state`, without batch axes."""
        leaves = [k for k in self.specs if keys.is_observation(k) and keys.under(k, owner)]
        return {key: self.specs[key].over() for key in leaves}

    @property
    def turn(self) -> dict[str, Spec]:
        """The spec of the flag `acting`, by its key. Empty unless the env is turn-based."""
        return {key: spec.over() for key, spec in self.specs.items() if key == self.key("acting")}

    @property
    def memory(self) -> dict[str, Spec]:
        """The spec of the policy's recurrent state, by its key. Empty if it is not recurrent."""
        width = self.model.state_width
        spec = Spec("continuous", "float32", (Axis("unit", width),))
        return self.keyed({keys.HIDDEN: spec}) if width else {}

    @property
    def memory_in_acting(self) -> dict[str, Spec]:
        """The specs of the recurrent state that the policy reads, and of the state it writes."""
        return self.memory | {self.key(keys.NEXT_HIDDEN): spec for spec in self.memory.values()}

    def policy_network(self, inputs: Specs, outputs: int | Mapping[str, int]) -> Network:
        """Plans the network that acts. `outputs` is a width, or the widths of named heads."""
        heads = {} if isinstance(outputs, int) else dict(outputs)
        width = outputs if isinstance(outputs, int) else sum(heads.values())
        plan = self.model.recurrent if self.memory else self.model.network
        return plan({**inputs, **self.memory}, width).replace(heads=heads)

    def critic_network(self, inputs: Specs, outputs: int) -> Network:
        """Plans a feed-forward network that only a loss reads, with the critic's model."""
        if self.critic_model.reach == "team":  # the model already sees every agent's inputs
            redundant = {key + keys.WHOLE_TEAM for key in inputs}
            inputs = {key: spec for key, spec in inputs.items() if key not in redundant}
        return self.critic_model.network(inputs, outputs).replace(role="critic")

    def everything(self) -> dict[str, Spec]:
        """Returns the specs of the global state if there is one, or else of all observations."""
        return self.observations(keys.STATE) or {
            key + keys.WHOLE_TEAM: replace(spec, batch=(), features=spec.axes[1:])
            for key, spec in self.specs.items()
            if keys.is_observation(key)
        }


class Learning(Frozen):
    """The plan for one group's learner. The checker adds each stage's batch axes to its specs."""

    networks: dict[str, Network]
    acts: dict[str, Spec]
    """What the policy writes for each agent, besides the action."""
    stores: dict[str, Spec]
    """What the buffer holds for each agent, besides the env's keys."""
    terms: dict[str, Spec]
    """What the loss computes for each agent of a sample."""
    losses: tuple[str, ...]
    """The keys of the scalar losses that the terms are reduced to."""
    recipe: Recipe
    """Builds a `shapewright.runtime.Learner`. The runtime adds `setup`, a `LearnerContext`."""
    statistics: tuple[str, ...] | None = None
    """The learner's other metrics, for `eval.score`. If None, the checker accepts any name."""
    learner: Call | None = None
    """The user's subclass, which is built instead of the recipe's class."""

    @property
    def policy_name(self) -> str:
        """The name of the network that acts, or "" if there is no such network."""
        return next((name for name, net in self.networks.items() if net.role == "policy"), "")

    @property
    def policy_network(self) -> Network | None:
        return self.networks.get(self.policy_name)

    def has_ratio(self, group: str, network: str) -> bool:
        """Returns whether the loss compares a network's log-probabilities with stored ones."""
        return network == self.policy_name and f"{group}.log_prob" in self.stores


class Algorithm(Component):
    """A learning algorithm, chosen by `algorithm.type`."""

    on_policy: ClassVar[bool]
    """Whether the algorithm learns only from the newest batch."""

    offline: ClassVar[bool] = False
    """Whether the algorithm learns from a `dataset` instead of an env."""

    needs_outcomes: ClassVar[bool] = True
    """Whether the algorithm reads rewards, done flags and next observations."""

    action_kinds: ClassVar[tuple[Kind, ...]] = get_args(Kind)

    can_be_recurrent: ClassVar[bool] = False

    presets: ClassVar[tuple[str, ...]] = ()
    """The names of the algorithm's variants, such as `ippo` and `mappo`, for messages."""

    @property
    def title(self) -> str:
        """The name of the variant that the options select."""
        return self.name

    @property
    def discount(self) -> float:
        """The discount factor for the buffer's n-step returns."""
        return float(getattr(self, "gamma", 1))

    @property
    def pools_rewards(self) -> bool:
        """Whether a group learns from one team reward, which includes dead agents' rewards."""
        return False

    @property
    def overruled(self) -> Mapping[str, str]:
        """Maps each option that has no effect to the option whose value disables it."""
        return {}

    def refuses(self, action: Spec, *, turn_based: bool) -> str | None:
        """Returns why the algorithm cannot learn this action despite its kind, or None."""
        return None

    def needs_team_rows(self, *, has_state: bool) -> str | None:
        """Returns why the algorithm cannot use the layout `[env, time, agent]`, or None."""
        return None

    def review(self, group: Group) -> Iterable[Diagnostic]:
        """Returns errors and warnings about the options. Their keys are relative, such as `.lr`."""
        return ()

    @abstractmethod
    def learning(self, group: Group) -> Learning:
        """Plans one group's networks and tensors, or raises a Fault."""


class OffPolicy(Algorithm):
    """An algorithm that learns from a replay buffer of its own experience."""

    on_policy = False

    updates: Count = 64
    """Gradient steps after each batch."""
    warmup_frames: Annotated[int, Field(ge=0)] = 0
    """Frames of random legal actions before any update, rounded up to whole batches."""
