"""DDPG. IDDPG and MADDPG differ only in what the critic reads, and FACMAC mixes critics."""

from typing import Annotated, Literal

from pydantic import Field

from shapewright.component import Group, Learning, Positive, Target
from shapewright_plugins.algorithms.mixing.options import Mixing
from shapewright_plugins.algorithms.off_policy.options import (
    ActorCritic,
    OnlineTdAlgorithm,
    critic_for,
)


class Ddpg(ActorCritic):
    """A deterministic actor that is trained to maximise a Q critic."""

    name = "ddpg"
    presets = ("iddpg", "maddpg")
    action_kinds = ("continuous",)
    examples = (
        {"updates": 2},
        {"updates": 2, "critic": "centralised", "share_parameters": False},
        {"updates": 2, "critic_lr": 3e-3, "normalize_rewards": True},
    )

    noise: Annotated[float, Field(ge=0)] = 0.3
    """The standard deviation of the exploration noise, where an action runs from -1 to 1."""
    teammate_actions: Literal["replayed", "current"] = "replayed"
    """Whether the actor's loss gives the critic teammates' stored actions or their current ones."""

    def learning(self, group: Group) -> Learning:
        actor = group.policy_network(group.observations(group.name), group.action.width)
        networks = {"actor": actor, "critic": self.critic_network(group)}
        losses = ["loss_value", "loss_actor"]
        options = self.model_dump(include={"noise", "teammate_actions"})
        return self.planned(group, "ddpg.learner.DdpgLearner", networks, losses, **options)


class Facmac(Mixing, OnlineTdAlgorithm):
    """Deterministic actors that together maximise a mix of their own critics' values."""

    name = "facmac"
    action_kinds = ("continuous",)
    can_be_recurrent = True
    examples = ({"updates": 2}, {"updates": 2, "mixer": "vdn", "share_parameters": False})

    mixer: Literal["vdn", "qmix"] | Target = "qmix"
    """How the critics' values become the team's: by a known method, or by a mixer of your own."""
    noise: Annotated[float, Field(ge=0)] = 0.3
    """The standard deviation of the exploration noise, where an action runs from -1 to 1."""
    action_penalty: Annotated[float, Field(ge=0)] = 1e-3
    """The weight of the actions' mean square in the actor's loss."""
    adam_epsilon: Positive = 0.01
    """Adam's epsilon. A large one damps the steps of weights whose gradients are small."""

    def learning(self, group: Group) -> Learning:
        actor = group.policy_network(group.observations(group.name), group.action.width)
        networks = {"actor": actor, "critic": critic_for(group), **self.mixing_networks(group)}
        options = self.model_dump(include={"noise", "action_penalty"})
        options["make_optimiser"] = self.adam() | {"eps": self.adam_epsilon}
        losses = ["loss_value", "loss_actor"]
        return self.planned(group, "ddpg.facmac.FacmacLearner", networks, losses, **options)
