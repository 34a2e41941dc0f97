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
    "run with an off-policy algorithm. A recurrent model and `td_lambda` need slices, and an "
    "`n_step` of 1. An offline algorithm needs a `dataset`, and a `dataset` an offline algorithm.",
)


@dataclass(frozen=True)
class Group:
    """What an algorithm is told of one group: its name, agent axis, specs and models."""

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
    """The names of the groups whose agents all have fixed policies, and so have no learner."""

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
        """Returns the specs with each key prefixed by the group's name, as in `GROUP.value`."""
        return {self.key(name): spec for name, spec in specs.items()}

    @property
    def action(self) -> Spec:
        return self.specs[self.key("action")].over()

    def observations(self, owner: str) -> dict[str, Spec]:
        """Returns a group's observation specs, or the global state's for `state`, unbatched."""
        leaves = [k for k in self.specs if keys.is_observation(k) and keys.under(k, owner)]
        return {key: self.specs[key].over() for key in leaves}

    @property
    def turn(self) -> dict[str, Spec]:
        """`{"GROUP.acting": spec}`, the flag of whose turn it is. Empty unless turn-based."""
        return {key: spec.over() for key, spec in self.specs.items() if key == self.key("acting")}

    @property
    def memory(self) -> dict[str, Spec]:
        """`{"GROUP.hidden": spec}`, the policy's recurrent state. Empty if it has none."""
        width = self.model.state_width
        spec = Spec("continuous", "float32", (Axis("unit", width),))
        return self.keyed({keys.HIDDEN: spec}) if width else {}

    @property
    def memory_in_acting(self) -> dict[str, Spec]:
        """The specs of `GROUP.hidden` and `GROUP.next_hidden`: the recurrent state in and out."""
        return self.memory | {self.key(keys.NEXT_HIDDEN): spec for spec in self.memory.values()}

    def policy_network(self, inputs: Specs, outputs: int | Mapping[str, int]) -> Network:
        """Plans the network that acts. `outputs` is a width, or the widths of named heads."""
        heads = {} if isinstance(outputs, int) else dict(outputs)
        width = outputs if isinstance(outputs, int) else sum(heads.values())
        return self.model.policy({**inputs, **self.memory}, width).replace(heads=heads)

    def critic_network(self, inputs: Specs, outputs: int) -> Network:
        """Plans a critic network from `inputs` to `outputs` numbers. It is never recurrent."""
        if self.critic_model.reach == "team":  # the model already sees every agent's inputs
            redundant = {key + keys.WHOLE_TEAM for key in inputs}
            inputs = {key: spec for key, spec in inputs.items() if key not in redundant}
        return self.critic_model.network(inputs, outputs).replace(role="critic")

    def everything(self) -> dict[str, Spec]:
        """Returns a central critic's input specs: the global state, or else all observations."""
        return self.observations(keys.STATE) or {
            key + keys.WHOLE_TEAM: replace(spec, batch=(), features=spec.axes[1:])
            for key, spec in self.specs.items()
            if keys.is_observation(key)
        }


class Learning(Frozen):
    """The plan for one group's learner: its networks, its recipe, and the tensors that it adds."""

    networks: dict[str, Network]
    acts: dict[str, Spec]
    """The specs of what the policy outputs besides the action, such as `GROUP.log_prob`."""
    stores: dict[str, Spec]
    """The specs of what the buffer holds besides the env's values, such as advantages."""
    terms: dict[str, Spec]
    """The specs of the loss's per-agent values before averaging, such as `GROUP.td_error`."""
    losses: tuple[str, ...]
    """The keys of the scalar losses, each of the form `GROUP.loss_NAME`."""
    recipe: Recipe
    """The recipe of the group's `Learner`. The runtime adds a `LearnerContext` as `setup`."""
    statistics: tuple[str, ...] | None = None
    """The names of the metrics that the learner logs besides its losses, or None if unknown."""
    learner: Call | None = None
    """The user's `algorithm.learner` class, if set. It is built instead of the recipe's class."""

    @property
    def policy_name(self) -> str:
        """The name of the network that acts, or "" if there is no such network."""
        return next((name for name, net in self.networks.items() if net.role == "policy"), "")

    @property
    def policy_network(self) -> Network | None:
        return self.networks.get(self.policy_name)

    def has_ratio(self, group: str, network: str) -> bool:
        """Returns whether `network` is a policy trained on a probability ratio, as in PPO."""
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
        """The algorithm's name in messages, such as `mappo` for PPO with a central critic."""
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

    @property
    def slice_option(self) -> str | None:
        """The name of an option whose value makes the algorithm learn from slices, if any."""
        return None

    def refuses(self, action: Spec, *, turn_based: bool) -> str | None:
        """Returns why the algorithm cannot learn an action of a kind that it accepts, or None."""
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
