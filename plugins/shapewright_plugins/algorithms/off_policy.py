"""What the algorithms that learn from replayed steps share, online and offline."""

from collections.abc import Sequence
from math import inf
from typing import Annotated, Any, Literal

from pydantic import Field

from shapewright.component import (
    Algorithm,
    Fraction,
    Group,
    Learning,
    Network,
    OffPolicy,
    Positive,
    recipe,
)
from shapewright.component.recipe import deferred
from shapewright.shapes import Axis, Spec
from shapewright.shapes.spec import paired_bounds


class ReplayAlgorithm(Algorithm):
    """An algorithm that takes one gradient step on each minibatch of replayed steps."""

    on_policy = False

    share_parameters: bool = True
    """Whether the agents of a group have one set of networks between them."""
    lr: Positive = 1e-3
    """Adam's learning rate."""
    max_grad_norm: Positive = 10.0
    """The gradient is clipped to this norm."""

    def planned(
        self,
        group: Group,
        learner: str,
        networks: dict[str, Network],
        losses: list[str],
        statistics: Sequence[str] = (),
        **options: Any,
    ) -> Learning:
        """Returns the plan for a learner of `off_policy_impl`, with these networks and losses."""
        shared = {"gamma", "updates", "warmup_frames", "share_parameters", "tau", "max_grad_norm"}
        return Learning(
            networks=networks,
            acts=group.memory_in_acting,
            stores=group.memory,
            terms=group.keyed({"td_error": Spec("continuous", "float32")}),
            losses=tuple(map(group.key, losses)),
            statistics=tuple(statistics),
            recipe=recipe(
                f"shapewright_plugins.algorithms.{learner}",
                make_optimiser=deferred("torch.optim.Adam", lr=self.lr, fused=True),
                **{"updates": group.updates} | self.model_dump(include=shared),
                **options,
            ),
        )


class TdAlgorithm(ReplayAlgorithm):
    """An algorithm that learns values by temporal differences, against target networks."""

    gamma: Fraction = 0.99
    """The discount."""
    tau: Annotated[float, Field(gt=0, le=1)] = 0.01
    """How far the target networks move at each update."""

    def refuses(self, action: Spec, *, turn_based: bool) -> str | None:
        if len(action.choices) > 1:
            return f"it has a value for each class of one choice, and this is {len(action.choices)}"
        is_bounded = all(
            -inf < low and high < inf for low, high in paired_bounds(action.low, action.high)
        )
        if action.kind == "continuous" and not is_bounded:
            return "it needs both `low` and `high`"
        return None


class OnlineTdAlgorithm(TdAlgorithm, OffPolicy):
    """A temporal-difference algorithm that collects its own steps."""


class ActorCritic(OnlineTdAlgorithm):
    """An off-policy algorithm with an actor, and a critic that may be centralised."""

    critic: Literal["independent", "centralised"] = "independent"
    """A `centralised` one also reads the state, or every observation, and the group's actions."""

    @property
    def title(self) -> str:
        return self.presets[self.critic == "centralised"]

    def needs_team_rows(self, *, has_state: bool) -> str | None:
        return "its critic reads the whole team's step" if self.critic == "centralised" else None


def critic_for(group: Group, *, centralised: bool = False) -> Network:
    """Plans a Q critic: of a continuous action that it is given, or of every discrete one."""
    known = group.observations(group.name) | group.turn
    known |= group.everything() if centralised else {}
    if group.action.choices:
        return group.critic_network(known, group.action.width)
    numbers = Axis("number", group.action.width)
    known[group.key("draw")] = Spec("continuous", "float32", (numbers,))
    if centralised:
        others = (Axis("teammate", group.agents.size), numbers)
        known[group.key("other_draws")] = Spec("continuous", "float32", others)
    return group.critic_network(known, 1)
