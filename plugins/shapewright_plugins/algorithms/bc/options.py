"""The options of behaviour cloning."""

from shapewright.component import Group, Learning
from shapewright_plugins.algorithms.heads import stochastic_actor
from shapewright_plugins.algorithms.off_policy.options import ReplayAlgorithm


class Bc(ReplayAlgorithm):
    """Behaviour cloning: it maximises the likelihood of the dataset's actions, ignoring rewards."""

    name = "bc"
    offline = True
    needs_outcomes = False
    examples = ({}, {"share_parameters": False})

    def learning(self, group: Group) -> Learning:
        networks = {"actor": stochastic_actor(group)}
        return self.planned(group, "bc.learner.BcLearner", networks, ["loss_actor"])
