"""The options of CRR. Each agent has its own critic."""

from typing import Literal

from shapewright.component import Count, Group, Learning, Positive
from shapewright_plugins.algorithms.heads import stochastic_actor
from shapewright_plugins.algorithms.off_policy.options import TdAlgorithm, critic_for


class Crr(TdAlgorithm):
    """Critic-regularised regression: it clones the dataset's actions that have a high advantage."""

    name = "crr"
    offline = True
    examples = ({}, {"weighting": "binary", "share_parameters": False})

    lr: Positive = 3e-4
    """Adam's learning rate. It is low, because advantage weighting magnifies the critic's noise."""
    weighting: Literal["exponential", "binary"] = "exponential"
    """How actions are weighted: by `exp(advantage / temperature)`, or by `advantage > 0`."""
    temperature: Positive = 0.3
    """Divides the advantage in `exponential` weights, which are capped at 20. In reward units."""
    samples: Count = 4
    """How many continuous actions it samples from its policy to estimate a state's value."""

    def learning(self, group: Group) -> Learning:
        networks = {"actor": stochastic_actor(group), "critic": critic_for(group)}
        options = self.model_dump(include={"weighting", "temperature", "samples"})
        losses = ["loss_value", "loss_actor"]
        return self.planned(
            group, "crr.learner.CrrLearner", networks, losses, ["weight"], **options
        )
