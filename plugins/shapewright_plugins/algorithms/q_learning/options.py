"""Q-learning. IQL, VDN and QMIX differ only in how a group's values are mixed."""

from typing import Literal

from shapewright.component import Count, Fraction, Group, Learning
from shapewright.shapes import Spec
from shapewright_plugins.algorithms.off_policy.options import DISCRETE_KINDS, OnlineTdAlgorithm


class QLearning(OnlineTdAlgorithm):
    """Epsilon-greedy Q-learning with target networks."""

    name = "q_learning"
    presets = ("iql", "vdn", "qmix")
    action_kinds = DISCRETE_KINDS
    can_be_recurrent = True
    examples = (
        {"updates": 2},
        {"updates": 2, "normalize_rewards": True},
        {"updates": 2, "mixer": "vdn", "normalize_rewards": True},
        {"updates": 2, "mixer": "qmix", "double_q": False},
    )

    mixer: Literal["none", "vdn", "qmix"] = "none"
    """`none` is IQL. `vdn` and `qmix` mix a group's Q-values, and learn from its mean reward."""
    double_q: bool | None = True
    """Whether to use double Q-learning. With null, it is used only if there is no mixer."""
    mixing_width: Count = 32
    """The width of QMIX's mixing layer, and of its encoding of the state."""
    final_epsilon: Fraction = 0.05
    """The chance of a random legal action at the end of its decay, which starts from 1."""
    exploring: Fraction = 0.5
    """The share of the run over which epsilon falls from 1 to `final_epsilon`."""

    @property
    def title(self) -> str:
        return "iql" if self.mixer == "none" else self.mixer

    @property
    def pools_rewards(self) -> bool:
        return self.mixer != "none"

    def refuses(self, action: Spec, *, turn_based: bool) -> str | None:
        if turn_based and self.mixer != "none":
            return "it mixes the values of agents that act together, and these take turns"
        return super().refuses(action, turn_based=turn_based)

    def needs_team_rows(self, *, has_state: bool) -> str | None:
        return None if self.mixer == "none" else "it mixes the values of a whole team's step"

    def learning(self, group: Group) -> Learning:
        inputs = group.observations(group.name) | group.turn
        networks = {"values": group.policy_network(inputs, group.action.width)}
        if self.mixer == "qmix":
            observations = (
                {} if group.critic_model.reach == "agent" else group.observations(group.name)
            )
            networks["mixer"] = group.critic_network(
                observations | group.everything(), self.mixing_width
            )
        learner = "q_learning.learner." + ("QLearner" if self.mixer == "none" else "MixedQLearner")
        options = self.model_dump(include={"final_epsilon", "exploring"})
        options["double_q"] = self.mixer == "none" if self.double_q is None else self.double_q
        return self.planned(group, learner, networks, ["loss_value"], ["epsilon"], **options)
