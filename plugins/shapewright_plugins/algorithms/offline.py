"""Algorithms that learn from a dataset. Each agent has a critic of its own step, if any."""

from typing import Annotated, Literal

from pydantic import Field

from shapewright.component import Count, Group, Learning, Network, Positive
from shapewright.shapes import Kind
from shapewright_plugins.algorithms.heads import head_for
from shapewright_plugins.algorithms.off_policy import (
    ReplayAlgorithm,
    TdAlgorithm,
    critic_for,
)
from shapewright_plugins.algorithms.sac import SAC_STATISTICS

_ONE_CHOICE_OR_NUMBERS: tuple[Kind, ...] = (
    "continuous",
    "categorical",
    "one_hot",
    "multi_categorical",
    "multi_one_hot",
)


class Bc(ReplayAlgorithm):
    """Behaviour cloning: it makes the dataset's actions likely, whatever they earned."""

    name = "bc"
    offline = True
    needs_outcomes = False
    examples = ({}, {"share_parameters": False})

    def learning(self, group: Group) -> Learning:
        return self.planned(group, "bc_impl.BcLearner", {"actor": _actor(group)}, ["loss_actor"])


class Crr(TdAlgorithm):
    """Critic-regularised regression: it clones the actions that its critic prefers to its own."""

    name = "crr"
    offline = True
    action_kinds = _ONE_CHOICE_OR_NUMBERS
    examples = ({}, {"weighting": "binary", "share_parameters": False})

    lr: Positive = 3e-4
    """Adam's learning rate. The weights magnify the critic's noise, so it is low."""
    weighting: Literal["exponential", "binary"] = "exponential"
    """An action's weight: `exp(advantage / temperature)`, or 1 if its advantage is positive."""
    temperature: Positive = 0.3
    """For `exponential` weights, which are capped at 20. It is in units of reward."""
    samples: Count = 4
    """How many continuous actions of its own it draws to value a state."""

    def learning(self, group: Group) -> Learning:
        networks = {"actor": _actor(group), "critic": critic_for(group)}
        options = self.model_dump(include={"weighting", "temperature", "samples"})
        losses = ["loss_value", "loss_actor"]
        return self.planned(group, "crr_impl.CrrLearner", networks, losses, ["weight"], **options)


class Cql(TdAlgorithm):
    """Conservative Q-learning: double Q-learning, or SAC, that undervalues unseen actions."""

    name = "cql"
    offline = True
    action_kinds = _ONE_CHOICE_OR_NUMBERS
    examples = ({}, {"share_parameters": False})

    conservatism: Annotated[float, Field(ge=0)] = 1.0
    """The weight of the penalty on values that exceed those of the dataset's actions."""
    samples: Count = 4
    """How many continuous actions it draws for that, both at random and from its policy."""

    def learning(self, group: Group) -> Learning:
        losses, options = ["loss_value", "loss_conservative"], {"conservatism": self.conservatism}
        if group.action.choices:
            seen = group.observations(group.name) | group.turn
            networks = {"values": group.policy_network(seen, group.action.width)}
            return self.planned(group, "cql_impl.DiscreteCql", networks, losses, (), **options)
        networks = {"actor": _actor(group), "critic": critic_for(group)}
        losses += ["loss_actor", "loss_temperature"]
        options["samples"] = self.samples
        return self.planned(
            group, "cql_impl.ContinuousCql", networks, losses, SAC_STATISTICS, **options
        )


def _actor(group: Group) -> Network:
    outputs = head_for(group.action).output.width
    return group.policy_network(group.observations(group.name), outputs)
