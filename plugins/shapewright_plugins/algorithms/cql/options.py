"""The options of CQL. Each agent has its own critic."""

from typing import Annotated

from pydantic import Field

from shapewright.component import Count, Group, Learning
from shapewright_plugins.algorithms.heads import stochastic_actor
from shapewright_plugins.algorithms.off_policy.options import TdAlgorithm, critic_for
from shapewright_plugins.algorithms.sac.options import SAC_STATISTICS


class Cql(TdAlgorithm):
    """Conservative Q-learning: double Q-learning, or SAC, that undervalues unseen actions."""

    name = "cql"
    offline = True
    examples = ({}, {"share_parameters": False})

    conservatism: Annotated[float, Field(ge=0)] = 1.0
    """The weight of CQL's penalty, which lowers the Q-values of actions outside the dataset."""
    samples: Count = 4
    """For continuous actions: how many uniform and how many policy samples estimate the penalty."""

    def learning(self, group: Group) -> Learning:
        losses, options = ["loss_value", "loss_conservative"], {"conservatism": self.conservatism}
        if group.action.choices:
            inputs = group.observations(group.name) | group.turn
            networks = {"values": group.policy_network(inputs, group.action.width)}
            return self.planned(group, "cql.learner.DiscreteCql", networks, losses, (), **options)
        networks = {"actor": stochastic_actor(group), "critic": critic_for(group)}
        losses += ["loss_actor", "loss_temperature"]
        options["samples"] = self.samples
        return self.planned(
            group, "cql.learner.ContinuousCql", networks, losses, SAC_STATISTICS, **options
        )
