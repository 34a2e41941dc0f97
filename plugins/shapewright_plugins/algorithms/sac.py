"""SAC, for continuous and discrete actions. ISAC and MASAC differ only in what the critics read."""

from shapewright.component import Fraction, Group, Learning, Positive
from shapewright_plugins.algorithms.heads import head_for
from shapewright_plugins.algorithms.off_policy import ActorCritic

SAC_STATISTICS = ("entropy", "temperature")


class Sac(ActorCritic):
    """Soft actor-critic with two critics and a learnt temperature."""

    name = "sac"
    presets = ("isac", "masac")
    action_kinds = ("continuous", "categorical", "one_hot", "multi_categorical", "multi_one_hot")
    examples = (
        {"updates": 2},
        {"updates": 2, "critic": "centralised", "share_parameters": False},
        {"updates": 2, "critic_lr": 3e-3, "normalize_rewards": True},
    )

    temperature: Positive = 0.1
    """The weight of the entropy at the start."""
    entropy_share: Fraction = 0.3
    """A discrete policy is kept at this share of the most entropy that its legal actions allow."""

    def learning(self, group: Group) -> Learning:
        outputs = head_for(group.action).output.width
        actor = group.policy_network(group.observations(group.name), outputs)
        networks = {"actor": actor, "critic": self.critic_network(group)}
        losses = ["loss_value", "loss_actor", "loss_temperature"]
        options = self.model_dump(include={"temperature", "entropy_share"})
        return self.planned(
            group, "sac_impl.SacLearner", networks, losses, SAC_STATISTICS, **options
        )
