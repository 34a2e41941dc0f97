"""PPO's advantages, loss and update loop. Dead agents are in no loss and no statistic."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn.functional import huber_loss

from shapewright.component import Schedule
from shapewright.runtime import (
    BatchSampler,
    GradientLearner,
    LateRewards,
    LearnerContext,
    LossWeights,
    Optimiser,
    RunningMoments,
    StochasticPolicy,
    Trajectories,
    masked_mean,
    standardise,
)

_TIME, _AGENT = 1, 2
"""The time and agent axes of a collected batch's `[env, time, agent, ...]` tensors."""
_LEAST_LOG_RATIO = -69.0
"""A floor on the log-ratio, which keeps the logged KL finite if an action becomes impossible."""


def advantages(
    values: Tensor,
    next_values: Tensor,
    outcomes: Mapping[str, Tensor],
    gamma: float,
    gae_lambda: float,
) -> tuple[Tensor, Tensor]:
    """Returns GAE advantages and value targets, `[env, time, agent, 1]`.

    A truncated step is bootstrapped. Steps in which an agent waits for its turn are not discounted,
    so the rewards that it gets then count for its last move.
    """
    done, terminated = outcomes["done"], outcomes["terminated"]
    waits = ~outcomes.get("acting", torch.ones_like(done[..., 0]))[..., None] & ~done
    discount, decay = (torch.where(waits, 1.0, factor) for factor in (gamma, gae_lambda))
    deltas = outcomes["reward"] + discount * next_values * ~terminated - values
    # From the last step backwards: advantage[t] = deltas[t] + carries[t] * advantage[t + 1].
    carries = discount * decay * ~done
    backwards = [torch.zeros_like(deltas[:, 0])]
    for delta, carry in zip(deltas.unbind(_TIME)[::-1], carries.unbind(_TIME)[::-1], strict=True):
        backwards.append(torch.addcmul(delta, carry, backwards[-1]))
    advantage = torch.stack(backwards[:0:-1], _TIME)
    return advantage, advantage + values


def clipped_surrogate(ratio: Tensor, advantage: Tensor, epsilon: float) -> Tensor:
    """Returns PPO's policy loss for each agent and step. Both tensors are `[..., agent]`."""
    clipped = ratio.clamp(1 - epsilon, 1 + epsilon)
    return -torch.minimum(ratio * advantage, clipped * advantage)


def critic_error(
    value: Tensor, target: Tensor, old: Tensor | None, clip: float | None, delta: float | None
) -> Tensor:
    """Returns each element's value loss: the squared error or, with `delta`, twice Huber's.

    With `clip`, it is the larger of the losses of `value` and of `value` clipped around `old`.
    """

    def error_of(prediction: Tensor) -> Tensor:
        if delta is None:
            return (prediction - target).square()
        return 2 * huber_loss(prediction, target, reduction="none", delta=delta)

    if clip is None or old is None:
        return error_of(value)
    return torch.maximum(error_of(value), error_of(old + (value - old).clamp(-clip, clip)))


def explained_variance(values: Tensor, targets: Tensor, alive: Tensor) -> Tensor:
    """Returns 1 - Var(targets - values) / Var(targets) over the living, or 0 for equal targets."""

    def variance(terms: Tensor) -> Tensor:
        return masked_mean((terms - masked_mean(terms, alive)).square(), alive)

    total, unexplained = variance(targets[..., 0]), variance((targets - values)[..., 0])
    return torch.where(total > 0, 1 - unexplained / total, 0.0)


class OnPolicyLearner(GradientLearner):
    """A learner that makes several passes over each collected batch, and then discards it."""

    epochs: int
    late_rewards: LateRewards
    skips_dead_minibatches = True
    explained: Tensor | None = None
    """The explained variance of the last batch's value targets, if `prepare` has measured it."""

    def learn(self, sampler: BatchSampler) -> Mapping[str, float]:
        """Takes a gradient step on `losses` for each minibatch of each epoch."""
        minibatches = (batch for _ in range(self.epochs) for batch in sampler.lazy_epoch())
        # An update sums the `loss_*` entries, backpropagates, clips the gradients and steps Adam.
        return self.metrics([self.update_lazily(minibatch) for minibatch in minibatches])

    def metrics(self, updates: Sequence[Mapping[str, Tensor]]) -> dict[str, float]:
        if self.explained is None:
            return super().metrics(updates)
        return {"explained_variance": float(self.explained)} | super().metrics(updates)

    def state_dict(self) -> dict[str, Any]:
        sums = self.late_rewards.sums
        return super().state_dict() | ({} if sums is None else {"late_rewards": sums.tolist()})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.late_rewards.load(state.get("late_rewards"))


@dataclass
class PpoLearner(OnPolicyLearner):
    """The learner of IPPO and MAPPO. Its options are documented in `Ppo`."""

    setup: InitVar[LearnerContext]
    _: KW_ONLY
    make_optimiser: Callable[..., torch.optim.Optimizer]
    actor_output: str
    share_parameters: bool
    epochs: int
    gamma: float
    gae_lambda: float
    clip_epsilon: float
    entropy_coeff: float
    critic_coeff: float
    max_grad_norm: float
    lr_schedule: Schedule = "constant"
    entropy_schedule: Schedule = "constant"
    share_trunk: bool = False
    normalize_values: bool = False
    huber_delta: float | None = None
    value_clip: float | None = None

    def __post_init__(self, context: LearnerContext) -> None:
        self.context, shared = context, self.share_parameters
        self.actor = context.network("actor", writes=self.actor_output, shared=shared)
        self.networks = {"actor": self.actor}
        if not self.share_trunk:
            self.networks["critic"] = context.network("critic", writes="value", shared=shared)
        self.critic = self.networks.get("critic", self.actor)
        self.policy: StochasticPolicy = StochasticPolicy(self.actor, context.action_head())
        self.value_norm = RunningMoments(len(self.critic.copies))
        self.late_rewards = LateRewards(context, self.gamma)
        self.optimiser = Optimiser(
            context,
            self.make_optimiser,
            list(self.networks.values()),
            max_grad_norm=self.max_grad_norm,
            schedule=self.lr_schedule,
        )

    @torch.no_grad()
    def prepare(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        """Returns the standardised advantages and the value targets of an `[env, time]` batch."""
        steps = Trajectories(self.context, batch)  # this group's rewards, flags and masks
        old_values, next_values = steps.values(self.state_values)
        values = old_values
        if self.normalize_values:
            values, next_values = map(self.value_norm.denormalise, (values, next_values))
        # Rewards that arrive after an agent's death are added to its last step.
        outcomes = steps.outcomes | {"reward": self.late_rewards.credit(steps, values)}
        advantage, target = advantages(values, next_values, outcomes, self.gamma, self.gae_lambda)
        self.explained = explained_variance(values, target, steps.alive)
        if self.share_parameters:  # standardised once over the batch, not in each minibatch
            advantage = standardise(advantage, steps.acting)
        else:
            by_agent = map(standardise, advantage.unbind(_AGENT), steps.acting.unbind(_AGENT))
            advantage = torch.stack(list(by_agent), _AGENT)
        if self.normalize_values:
            self.value_norm.update(target, steps.alive)
            target = self.value_norm.normalise(target)
        stores = {"advantage": advantage, "value_target": target}
        return steps.beside_batch(stores | ({"old_value": old_values} if self.value_clip else {}))

    def state_values(self, steps: TensorDictBase) -> Tensor:
        """Returns `[..., agent, 1]` values. In a shared trunk they are the last output."""
        return self.critic.outputs(steps)[..., -1:]

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        """Returns the policy, entropy and value losses, as masked means, and statistics to log."""
        outputs, minibatch = self.actor.unroll(minibatch)  # a forward pass, through time for an RNN
        if self.share_trunk:
            outputs, value = self.actor.split_heads(outputs).values()
        else:
            value = self.critic.outputs(minibatch)
        agents = minibatch[self.context.group]
        distribution = self.policy.head.distribution(outputs, agents.get("action_mask", None))
        # `log_prob` was stored at collection, and `advantage` and `value_target` by `prepare`.
        log_ratio = distribution.log_prob(agents["raw_action"]) - agents["log_prob"]
        ratio, entropy = log_ratio.exp(), distribution.entropy()
        advantage, target = agents["advantage"][..., 0], agents["value_target"]
        old_value = agents.get("old_value", None)
        value_error = critic_error(value, target, old_value, self.value_clip, self.huber_delta)

        terms = {
            "term_objective": clipped_surrogate(ratio, advantage, self.clip_epsilon),
            "term_entropy": -self.entropy_weight * entropy,
            "term_critic": self.critic_coeff * value_error[..., 0],
        }
        losses = {
            "loss_objective": weights.mean_acting(terms["term_objective"]),
            "loss_entropy": weights.mean_acting(terms["term_entropy"]),
            # The critic also learns while an agent waits for its turn: a batch may end there.
            "loss_critic": weights.mean_alive(terms["term_critic"]),
        }
        self.context.trace_loss({"ratio": ratio, **terms, **losses})
        with torch.no_grad():
            return losses | {
                "entropy": weights.mean_acting(entropy),
                "kl": weights.mean_acting(ratio - 1 - log_ratio.clamp(min=_LEAST_LOG_RATIO)),
                "clip_fraction": weights.mean_acting((ratio - 1).abs() > self.clip_epsilon),
            }

    @property
    def entropy_weight(self) -> Tensor | float:
        return self.context.progress.scheduled(self.entropy_coeff, self.entropy_schedule)

    def metrics(self, updates: Sequence[Mapping[str, Tensor]]) -> dict[str, float]:
        if self.entropy_schedule == "constant":
            return super().metrics(updates)
        return super().metrics(updates) | {"entropy_coeff": float(self.entropy_weight)}

    def parts(self) -> Mapping[str, Any]:
        parts = self.networks | {"optimiser": self.optimiser}
        return parts | ({"value_norm": self.value_norm} if self.normalize_values else {})
