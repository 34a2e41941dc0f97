"""PPO. IPPO and MAPPO differ in what the critic reads, and HAPPO updates agent by agent."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from shapewright.component import (
    UNFIT,
    Algorithm,
    Count,
    Fraction,
    Group,
    Learning,
    Network,
    Positive,
    Schedule,
    deferred,
    recipe,
)
from shapewright.diagnostics import Diagnostic
from shapewright.shapes import Spec
from shapewright_plugins.algorithms.heads import head_for

_Weight = Annotated[float, Field(ge=0)]
_TERMS = ("ratio", "term_objective", "term_entropy", "term_critic")
_STATISTICS = ("entropy", "kl", "clip_fraction", "explained_variance", "grad_norm")
_LOSSES = ("loss_objective", "loss_entropy", "loss_critic")
_NOT_PASSED_ON = {"lr", "lr_schedule", "anneal_lr"}


class ClippedPolicyGradient(Algorithm):
    """An algorithm that trains a stochastic policy with PPO's clipped objective and GAE."""

    on_policy = True
    can_be_recurrent = True

    lr: Positive = 3e-4
    """Adam's learning rate."""
    lr_schedule: Schedule | None = None
    """How the learning rate falls to 0 over the run. By default, `anneal_lr` decides."""
    anneal_lr: bool = False
    """Whether the learning rate falls linearly, if `lr_schedule` is not set."""
    epochs: Count = 4
    """How many passes are made over each collected batch, in minibatches of `buffer.batch_size`."""
    gamma: Fraction = 0.99
    """The discount factor of future rewards."""
    gae_lambda: Fraction = 0.95
    """GAE's lambda: 0 gives one-step advantages, and 1 gives Monte Carlo advantages."""
    clip_epsilon: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The probability ratio is clipped to this distance from 1."""
    entropy_coeff: _Weight = 0.01
    """The weight of the entropy bonus."""
    entropy_schedule: Schedule = "constant"
    """How the entropy weight falls, to reach 0 at the end of the run."""
    critic_coeff: Positive = 0.5
    """The weight of the value loss in the total loss."""
    normalize_values: bool = False
    """Whether value targets are standardised by their running mean and standard deviation."""
    huber_delta: Positive | None = None
    """If set, the critic's error is squared up to this size, and grows linearly beyond it."""
    value_clip: Positive | None = None
    """If set, PPO's value clipping: how far a value may move from its value at collection."""
    max_grad_norm: Positive = 0.5
    """The gradient of each actor and each critic is clipped to this norm."""

    @property
    def overruled(self) -> Mapping[str, str]:
        return {"anneal_lr": "lr_schedule"} if self.anneal_lr and self.lr_schedule else {}

    def planned(
        self, group: Group, learner: str, networks: dict[str, Network], **options: Any
    ) -> Learning:
        """Returns a group's `Learning`. `options` go to the constructor of the class `learner`."""
        head, single = head_for(group.action), Spec("continuous", "float32")
        sampled = {"raw_action": head.raw_action, "log_prob": single}
        targets = ["advantage", "value_target"] + (["old_value"] if self.value_clip else [])
        schedule = self.lr_schedule or ("linear" if self.anneal_lr else "constant")
        schedules = {"lr": schedule, "entropy_coeff": self.entropy_schedule}
        scheduled = [name for name in schedules if schedules[name] != "constant"]
        return Learning(
            networks=networks,
            acts=group.keyed({head.name: head.output, **sampled}) | group.memory_in_acting,
            stores=group.keyed(sampled | dict.fromkeys(targets, Spec.number())) | group.memory,
            terms=group.keyed(dict.fromkeys(_TERMS, single)),
            losses=tuple(map(group.key, _LOSSES)),
            statistics=(*_STATISTICS, *scheduled),
            recipe=recipe(
                f"shapewright_plugins.algorithms.{learner}",
                make_optimiser=deferred("torch.optim.Adam", lr=self.lr, eps=1e-5, fused=True),
                actor_output=head.name,
                lr_schedule=schedule,
                share_trunk="critic" not in networks,
                **self.model_dump(
                    include=ClippedPolicyGradient.model_fields.keys() - _NOT_PASSED_ON
                ),
                **options,
            ),
        )


class Ppo(ClippedPolicyGradient):
    """Proximal policy optimisation with a clipped objective and GAE."""

    name = "ppo"
    presets = ("ippo", "mappo", "happo")
    examples = (
        {},
        {"critic": "centralised", "share_parameters": False},
        {"share_trunk": True},
        {"normalize_values": True, "huber_delta": 1, "value_clip": 0.2},
        {"sequential": True, "share_parameters": False, "lr_schedule": "cosine"},
    )

    critic: Literal["independent", "centralised"] = "independent"
    """A `centralised` critic also reads the global state or, without one, every observation."""
    share_parameters: bool = True
    """Whether the agents of a group share one actor and one critic."""
    share_trunk: bool = False
    """Whether actor and critic are one network. Needs an independent critic, no `model.critic`."""
    sequential: bool = False
    """Whether agents are updated one by one, as in HAPPO."""

    @property
    def title(self) -> str:
        return "happo" if self.sequential else self.presets[self.critic == "centralised"]

    @property
    def overruled(self) -> Mapping[str, str]:
        has_no_trunk = self.share_trunk and self.critic != "independent"
        return {**super().overruled, **({"share_trunk": "critic"} if has_no_trunk else {})}

    def needs_team_rows(self, *, has_state: bool) -> str | None:
        if self.critic == "centralised" and not has_state:
            return "with no `specs.state`, its centralised critic reads every agent's observation"
        return "it weighs an agent's step by its teammates' updates" if self.sequential else None

    def review(self, group: Group) -> Iterator[Diagnostic]:
        if self.sequential and self.share_parameters and group.agents.size > 1:
            message = "agents that share their weights cannot be updated one by one"
            fix = "set `share_parameters: false`, or use mappo"
            yield UNFIT(message, ".share_parameters", ".sequential", help=fix)

    def learning(self, group: Group) -> Learning:
        head, observations = head_for(group.action), group.observations(group.name)
        if self.share_trunk and self.critic == "independent" and not group.critic:
            heads = {head.name: head.output.width, "value": 1}
            networks = {"actor": group.policy_network(observations | group.turn, heads)}
        else:
            inputs = observations | (group.everything() if self.critic == "centralised" else {})
            networks = {
                "actor": group.policy_network(observations, head.output.width),
                "critic": group.critic_network(inputs | group.turn | group.memory, 1),
            }
        learner = "ppo.happo.HappoLearner" if self.sequential else "ppo.learner.PpoLearner"
        learning = self.planned(group, learner, networks, share_parameters=self.share_parameters)
        frame = group.keyed({"frame": Spec("continuous", "int64")}) if self.sequential else {}
        return learning.replace(stores=learning.stores | frame)
