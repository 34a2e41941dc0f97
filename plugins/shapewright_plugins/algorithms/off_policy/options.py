"""The options and networks shared by the algorithms that learn from replayed steps."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from shapewright.component import (
    Algorithm,
    Fraction,
    Group,
    Learning,
    Network,
    OffPolicy,
    Positive,
    Recipe,
    Schedule,
    deferred,
    recipe,
)
from shapewright.shapes import Axis, Kind, Spec
from shapewright.shapes.keys import TAKEN_ACTION, WHOLE_TEAM
from shapewright.shapes.spec import paired_bounds

DISCRETE_KINDS: tuple[Kind, ...] = ("categorical", "one_hot", "multi_categorical", "multi_one_hot")
_PASSED_ON = {
    "gamma",
    "updates",
    "warmup_frames",
    "share_parameters",
    "tau",
    "max_grad_norm",
    "lr_schedule",
    "critic_lr",
    "normalize_rewards",
}


class ReplayAlgorithm(Algorithm):
    """An algorithm that takes one gradient step on each minibatch of replayed steps."""

    value_statistics: ClassVar[tuple[str, ...]] = ()

    on_policy = False

    share_parameters: bool = True
    """Whether the agents of a group share one set of networks."""
    lr: Positive = 1e-3
    """Adam's learning rate."""
    lr_schedule: Schedule = "constant"
    """How the learning rate falls, to reach 0 at the end of the run."""
    max_grad_norm: Positive = 10.0
    """The gradient is clipped to this norm."""

    def adam(self) -> Recipe:
        return deferred("torch.optim.Adam", lr=self.lr, fused=True)

    def planned(
        self,
        group: Group,
        learner: str,
        networks: dict[str, Network],
        losses: list[str],
        statistics: Sequence[str] = (),
        **options: Any,
    ) -> Learning:
        """Returns a group's `Learning`. `learner` is a class path, such as `bc.learner.BcLearner`.

        `losses` and `statistics` name what it logs, and `options` go to its constructor.
        """
        logged = (*statistics, "grad_norm", *self.value_statistics)
        return Learning(
            networks=networks,
            acts=group.memory_in_acting,
            stores=group.memory,
            terms=group.keyed({"td_error": Spec("continuous", "float32")}),
            losses=tuple(map(group.key, losses)),
            statistics=logged if self.lr_schedule == "constant" else (*logged, "lr"),
            recipe=recipe(
                f"shapewright_plugins.algorithms.{learner}",
                **{"make_optimiser": self.adam(), "updates": group.updates}
                | self.model_dump(include=_PASSED_ON)
                | options,
            ),
        )


class TdAlgorithm(ReplayAlgorithm):
    """An algorithm that learns values by temporal differences, against target networks."""

    action_kinds: ClassVar[tuple[Kind, ...]] = ("continuous", *DISCRETE_KINDS)
    value_statistics = ("q_mean", "td_error")

    gamma: Fraction = 0.99
    """The discount factor of future rewards."""
    tau: Annotated[float, Field(gt=0, le=1)] = 0.01
    """The Polyak rate: the share of the way that target networks move at each update."""

    def refuses(self, action: Spec, *, turn_based: bool) -> str | None:
        is_bounded = all(
            -inf < low and high < inf for low, high in paired_bounds(action.low, action.high)
        )
        if action.kind == "continuous" and not is_bounded:
            return "it needs both `low` and `high`, and a huge bound counts as none"
        return several_choices(action)


class OnlineTdAlgorithm(TdAlgorithm, OffPolicy):
    """A temporal-difference algorithm that collects its data from envs, not from a dataset."""

    normalize_rewards: bool = False
    """Whether rewards are standardised by their running mean and standard deviation."""


class ActorCritic(OnlineTdAlgorithm):
    """An off-policy algorithm with an actor, and a critic that may be centralised."""

    can_be_recurrent = True

    critic: Literal["independent", "centralised"] = "independent"
    """`centralised` gives the critic the state (or all observations) and other agents' actions."""
    critic_actions: Literal["group", "all"] | None = "all"
    """Whose actions a centralised critic reads: with `all`, those of every group.

    With `group` or null, only those of its own group, and only if they are continuous.
    """
    critic_lr: Positive | None = None
    """The critic's learning rate, if it is not `lr`."""

    @property
    def title(self) -> str:
        return self.presets[self.critic == "centralised"]

    def needs_team_rows(self, *, has_state: bool) -> str | None:
        return "its critic reads the whole team's step" if self.critic == "centralised" else None

    @property
    def overruled(self) -> Mapping[str, str]:
        is_idle = self.critic_actions and self.critic == "independent"
        return {"critic_actions": "critic"} if is_idle else {}

    def critic_network(self, group: Group) -> Network:
        centralised = self.critic == "centralised"
        all_actions = centralised and self.critic_actions == "all"
        return critic_for(group, centralised=centralised, all_actions=all_actions)


def several_choices(action: Spec) -> str | None:
    """Returns why a Q network cannot value an action of several choices. None for other actions."""
    count = len(action.choices)
    return (
        f"it has a value for each class of one choice, and this is {count}" if count > 1 else None
    )


def critic_for(group: Group, *, centralised: bool = False, all_actions: bool = False) -> Network:
    """Plans a Q critic: Q(s, a) for continuous actions, or one output for each discrete action.

    A `centralised` one reads the whole team's step, and with `all_actions` every group's actions.
    """

    def floats(*axes: Axis) -> Spec:
        return Spec("continuous", "float32", axes)

    inputs = group.observations(group.name) | group.turn | group.memory
    inputs |= group.everything() if centralised else {}
    numbers, is_discrete = Axis("number", group.action.width), bool(group.action.choices)
    reads_teammates = all_actions if is_discrete else centralised
    sees_team = group.critic_model.reach == "team"
    # A team critic gets each teammate's action beside that teammate's observation.
    if not is_discrete or (reads_teammates and sees_team and group.agents.size > 1):
        inputs[group.key("raw_action")] = floats(numbers)
    if reads_teammates and not sees_team:
        inputs[group.key("other_raw_actions")] = floats(
            Axis("teammate", group.agents.size), numbers
        )
    if all_actions:
        for name, agents in group.other_learners.items():
            width = group.specs[f"{name}.action"].width
            inputs[f"{name}.{TAKEN_ACTION}{WHOLE_TEAM}"] = floats(agents, Axis("number", width))
    return group.critic_network(inputs, group.action.width if is_discrete else 1)
