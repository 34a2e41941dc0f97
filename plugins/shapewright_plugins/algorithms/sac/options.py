"""SAC, for continuous and discrete actions. ISAC and MASAC differ only in what the critics read."""

from shapewright.component import Fraction, Group, Learning, Positive
from shapewright_plugins.algorithms.heads import stochastic_actor
from shapewright_plugins.algorithms.off_policy.options import ActorCritic

SAC_STATISTICS = ("entropy", "temperature")


class Sac(ActorCritic):
    """Soft actor-critic with two critics and a learnt temperature."""

    name = "sac"
    presets = ("isac", "masac")
    examples = (
        {"updates": 2},
        {"updates": 2, "critic": "centralised", "share_parameters": False},
        {"updates": 2, "critic_lr": 3e-3, "normalize_rewards": True},
    )

    temperature: Positive = 0.1
    """The initial entropy coefficient, alpha, which is then learnt."""
    entropy_share: Fraction = 0.3
    """A discrete policy's target entropy, as a share of the maximum over its legal actions."""

    def learning(self, group: Group) -> Learning:
        networks = {"actor": stochastic_actor(group), "critic": self.critic_network(group)}
        losses = ["loss_value", "loss_actor", "loss_temperature"]
        options = self.model_dump(include={"temperature", "entropy_share"})
        return self.planned(
            group, "sac.learner.SacLearner", networks, losses, SAC_STATISTICS, **options
        )
