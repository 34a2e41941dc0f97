"""Q-learning. IQL, VDN, QMIX and QPLEX differ in how a group's values are mixed."""

from dataclasses import replace
from typing import Literal

from shapewright.component import (
    Count,
    Fraction,
    Group,
    Learning,
    Network,
    Positive,
    Schedule,
    Target,
    deferred,
    recipe,
)
from shapewright.shapes import Spec
from shapewright_plugins.algorithms.mixing.options import Mixing
from shapewright_plugins.algorithms.off_policy.options import (
    DISCRETE_KINDS,
    OnlineTdAlgorithm,
    several_choices,
)
from shapewright_plugins.models.encoded.options import with_layer_norm


class _EpsilonGreedy(Mixing):
    action_kinds = DISCRETE_KINDS
    can_be_recurrent = True

    final_epsilon: Fraction = 0.05
    """The chance of a random legal action at the end of its decay, which starts from 1."""
    exploring: Fraction = 0.5
    """The share of the run over which epsilon falls from 1 to `final_epsilon`."""

    def q_networks(self, group: Group) -> dict[str, Network]:
        inputs = group.observations(group.name) | group.turn
        values = group.policy_network(inputs, group.action.width)
        return {"values": values, **self.mixing_networks(group)}


class QLearning(_EpsilonGreedy, OnlineTdAlgorithm):
    """Epsilon-greedy Q-learning with replay and target networks."""

    name = "q_learning"
    presets = ("iql", "vdn", "qmix", "qplex")
    examples = (
        {"updates": 2},
        {"updates": 2, "normalize_rewards": True},
        {"updates": 2, "mixer": "vdn", "normalize_rewards": True},
        {"updates": 2, "mixer": "qmix", "double_q": False},
        {"updates": 2, "mixer": "qplex", "td_lambda": 0.5},
    )

    double_q: bool | None = True
    """Whether to use double Q-learning. With null, it is used only if there is no mixer."""
    td_lambda: Fraction = 0
    """Above 0, targets are lambda-returns over a slice of steps, and not one-step targets."""

    @property
    def title(self) -> str:
        if isinstance(self.mixer, Target):
            return self.mixer.target.rpartition(".")[2]
        return "iql" if self.mixer == "none" else self.mixer

    @property
    def slice_option(self) -> str | None:
        return "td_lambda" if self.td_lambda else None

    def learning(self, group: Group) -> Learning:
        learner = "q_learning.learner." + ("QLearner" if self.mixer == "none" else "MixedQLearner")
        options = self.model_dump(include={"final_epsilon", "exploring"})
        options["double_q"] = self.mixer == "none" if self.double_q is None else self.double_q
        options |= {"td_lambda": self.td_lambda} if self.td_lambda else {}
        networks = self.q_networks(group)
        return self.planned(group, learner, networks, ["loss_value"], ["epsilon"], **options)


class Pqn(_EpsilonGreedy):
    """Q-learning from each new batch alone, with layer norm and no replay or target network."""

    name = "pqn"
    on_policy = True
    examples = ({}, {"mixer": "none", "share_parameters": False}, {"mixer": "qmix"})

    mixer: Literal["none", "vdn", "qmix", "qplex"] | Target = "vdn"
    """How the agents' values become the team's: not at all, by a known method, or by your own."""
    share_parameters: bool = True
    """Whether the agents of a group share one network."""
    lr: Positive = 1e-3
    """RAdam's learning rate."""
    lr_schedule: Schedule = "constant"
    """How the learning rate falls, to reach 0 at the end of the run."""
    epochs: Count = 4
    """How many passes are made over each collected batch, in minibatches of `buffer.batch_size`."""
    gamma: Fraction = 0.99
    """The discount factor of future rewards."""
    td_lambda: Fraction = 0.65
    """The lambda of the targets, which reach to the end of the batch. 0 gives one-step targets."""
    max_grad_norm: Positive = 10.0
    """The gradient is clipped to this norm."""

    def refuses(self, action: Spec, *, turn_based: bool) -> str | None:
        return several_choices(action) or super().refuses(action, turn_based=turn_based)

    def learning(self, group: Group) -> Learning:
        logged = ("epsilon", "q_mean", "td_error", "explained_variance", "grad_norm")
        return Learning(
            networks=self.q_networks(replace(group, model=with_layer_norm(group.model))),
            acts=group.memory_in_acting,
            stores=group.keyed({"value_target": Spec.number()}) | group.memory,
            terms={},
            losses=(group.key("loss_value"),),
            statistics=logged if self.lr_schedule == "constant" else (*logged, "lr"),
            recipe=recipe(
                "shapewright_plugins.algorithms.q_learning.pqn.PqnLearner",
                make_optimiser=deferred("torch.optim.RAdam", lr=self.lr, foreach=True),
                is_mixed=self.mixer != "none",
                **self.model_dump(include=Pqn.model_fields.keys() - {"lr", *Mixing.model_fields}),
            ),
        )
