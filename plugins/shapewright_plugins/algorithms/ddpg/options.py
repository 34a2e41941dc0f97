"""DDPG. IDDPG and MADDPG differ only in what the critic reads."""

from typing import Annotated, Literal

from pydantic import Field

from shapewright.component import Group, Learning
from shapewright_plugins.algorithms.off_policy.options import ActorCritic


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
