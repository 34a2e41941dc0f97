"""PPO's loss, advantages and updates. Dead agents are in no loss and no statistic."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import Any

import tensordict
import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn.functional import huber_loss

from shapewright.acting.policy import StochasticPolicy
from shapewright.component.base import Schedule
from shapewright.learning.context import LossWeights
from shapewright.runtime import BatchSampler, Learner, LearnerContext, Optimiser
from shapewright.runtime.distributed import sum_over_processes, world_size
from shapewright.shapes.keys import NEXT
from shapewright_plugins.algorithms.late_rewards_impl import LateRewards
from shapewright_plugins.algorithms.means_impl import (
    IS_MADE,
    MaskedMean,
    bootstrapped,
    mean_metrics,
    of_all_processes,
)
from shapewright_plugins.algorithms.value_norm_impl import ValueNorm

_TIME, _AGENT = 1, 2
"""A collected batch is `[env, time, ...]`, and a group's tensors have `agent` next."""
_ROWS_AT_ONCE = 2048
_LEAST_LOG_RATIO = -69.0
_OUTCOME = ("reward", "done", "terminated", "acting")


def clipped_surrogate(ratio: Tensor, advantage: Tensor, epsilon: float) -> Tensor:
    """Returns PPO's policy loss for each agent and step. Both tensors are `[..., agent]`."""
    clipped = ratio.clamp(1 - epsilon, 1 + epsilon)
    return -torch.minimum(ratio * advantage, clipped * advantage)


def critic_error(
    value: Tensor, target: Tensor, old: Tensor | None, clip: float | None, delta: float | None
) -> Tensor:
    """Returns the squared error or, with `delta`, twice the Huber loss, which begins as that.

    With `clip`, a value that has moved further than that from `old` is judged from there as well.
    """

    def error_of(each: Tensor) -> Tensor:
        if delta is None:
            return (each - target).square()
        return 2 * huber_loss(each, target, reduction="none", delta=delta)

    if clip is None or old is None:
        return error_of(value)
    return torch.maximum(error_of(value), error_of(old + (value - old).clamp(-clip, clip)))


def standardised(advantage: Tensor, counts: Tensor) -> Tensor:
    """Returns advantages less the mean of all that count in any process, over their deviation."""
    counted = advantage[counts].double()
    powers = torch.stack([(counted**power).sum() for power in range(3)])
    count, total, squares = sum_over_processes(powers)
    deviation = ((squares - total**2 / count).clamp(min=0) / (count - 1)).sqrt().float()
    return (advantage - (total / count).float()) / (deviation + 1e-8) if count > 1 else advantage


def advantages(
    values: Tensor, next_values: Tensor, outcomes: TensorDictBase, gamma: float, gae_lambda: float
) -> tuple[Tensor, Tensor]:
    """Returns GAE and value targets, `[env, time, agent, 1]`. A truncated step is bootstrapped.

    While an agent waits for its turn no time passes for it, so what it earns then goes to its move.
    """
    done, terminated = outcomes.get("done"), outcomes.get("terminated")
    waits = ~outcomes.get("acting", torch.ones_like(done[..., 0]))[..., None] & ~done
    discount, decay = (torch.where(waits, 1.0, rate) for rate in (gamma, gae_lambda))
    errors = outcomes.get("reward") + discount * next_values * ~terminated - values
    carried = discount * decay * ~done
    later = [torch.zeros_like(errors[:, 0])]
    for error, share in zip(errors.unbind(_TIME)[::-1], carried.unbind(_TIME)[::-1], strict=True):
        later.append(torch.addcmul(error, share, later[-1]))
    advantage = torch.stack(later[:0:-1], _TIME)
    return advantage, advantage + values


@dataclass
class PpoLearner(Learner):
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
        self.value_norm = ValueNorm(len(self.critic.copies))
        self._late_rewards = LateRewards(context, self.gamma)
        self.optimiser = Optimiser(
            context,
            self.make_optimiser,
            list(self.networks.values()),
            max_grad_norm=self.max_grad_norm,
            schedule=self.lr_schedule,
        )

    def parts(self) -> Mapping[str, Any]:
        parts = self.networks | {"optimiser": self.optimiser}
        return parts | ({"value_norm": self.value_norm} if self.normalize_values else {})

    def state_dict(self) -> dict[str, Any]:
        sums = self._late_rewards.sums
        return super().state_dict() | ({} if sums is None else {"late_rewards": sums.tolist()})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        sums = state.get("late_rewards")
        if sums and len(sums[0]) == self.context.agents:  # `init` may bring another team's
            self._late_rewards.sums = torch.tensor(sums, dtype=torch.float64)

    @torch.no_grad()
    def prepare(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        """Returns the batch's value targets, and its advantages over each network's own moves."""
        outputs, next_outputs = self._critic_outputs(batch)
        outcomes = self._outcomes(batch)
        values, next_values = map(self.value_norm.restored, (outputs, next_outputs))
        alive, acting = (each.cpu() > 0 for each in self.context.loss_weights(batch))
        ends = batch.get((NEXT, "done")).cpu()
        outcomes.set("reward", self._late_rewards.credited(outcomes, alive, ends, values))
        advantage, target = advantages(values, next_values, outcomes, self.gamma, self.gae_lambda)
        if self.share_parameters:
            advantage = standardised(advantage, acting)
        else:
            by_agent = map(standardised, advantage.unbind(_AGENT), acting.unbind(_AGENT))
            advantage = torch.stack(list(by_agent), _AGENT)
        if self.normalize_values:
            self.value_norm.update(target, alive)
        stores = {"advantage": advantage, "value_target": self.value_norm.normalised(target)}
        return stores | ({"old_value": outputs} if self.value_clip else {})

    def _critic_outputs(self, batch: TensorDictBase) -> tuple[Tensor, Tensor]:
        """Returns the critic's outputs before and after each step.

        After a step they are those before the next, unless the batch or someone's episode ends.
        """
        group, frames = self.context.group, batch.reshape(-1)
        before = self._values_of(frames.exclude(NEXT)).unflatten(0, batch.shape)
        is_last = batch[NEXT, "done"][..., 0] | batch[NEXT, group, "truncated"].flatten(2).any(2)
        is_last[:, -1] = True
        last = frames[is_last.flatten()]
        last[NEXT, group].set("mask", bootstrapped(last[group], last[NEXT, group]))
        after = before.roll(-1, _TIME)
        after[is_last.cpu()] = self._values_of(last[NEXT])
        return before, after

    def _values_of(self, frames: TensorDictBase) -> Tensor:
        return torch.cat([self.critic.outputs(part)[..., -1:] for part in self._read(frames)]).cpu()

    def _outcomes(self, batch: TensorDictBase) -> TensorDictBase:
        """Returns the group's rewards and flags, as the samples' transforms leave them."""
        own = (part[self.context.group] for part in self._read(batch[NEXT].reshape(-1)))
        parts = [each.select(*_OUTCOME, strict=False).cpu() for each in own]
        outcomes: TensorDictBase = tensordict.cat(parts).unflatten(0, batch.shape)
        return outcomes

    def _read(self, frames: TensorDictBase) -> Iterator[TensorDictBase]:
        """Yields frames as the networks read them, few enough at once to keep memory low."""
        rows = max(1, _ROWS_AT_ONCE // self.context.agents)
        return map(self.context.preprocess, frames.split(rows) if len(frames) > rows else [frames])

    @property
    def entropy_weight(self) -> float:
        return self.context.progress.scheduled(self.entropy_coeff, self.entropy_schedule)

    def learn(self, sampler: BatchSampler) -> Mapping[str, float]:
        minibatches = (minibatch for _ in range(self.epochs) for minibatch in sampler.epoch())
        return self.metrics([self.update(minibatch) for minibatch in minibatches])

    def metrics(self, updates: Sequence[Mapping[str, Tensor]]) -> dict[str, float]:
        """Returns an iteration's metrics: the means over its updates, and what is scheduled."""
        metrics = mean_metrics(updates) | self.optimiser.metrics()
        is_constant = self.entropy_schedule == "constant"
        return metrics if is_constant else metrics | {"entropy_coeff": self.entropy_weight}

    def loss_weights(self, minibatch: TensorDictBase) -> LossWeights:
        return self.context.loss_weights(minibatch)

    def update(self, minibatch: TensorDictBase) -> dict[str, Tensor]:
        """Takes one gradient step, unless the whole group is dead. Returns its metrics."""
        weights = self.loss_weights(minibatch)
        has_living = weights.alive.any()
        if world_size() == 1 and has_living.is_cpu and not has_living:  # known with no wait
            return {}
        losses = self.losses(minibatch, weights)
        self.context.require_numbers(losses)
        is_made = self.optimiser.step(losses, only_if=has_living)
        return {name: tensor.detach() for name, tensor in losses.items()} | {IS_MADE: is_made}

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        """Returns single numbers by name. Those called `loss_*` are minimised; all are logged."""
        outputs, minibatch = self.actor.unroll(minibatch)
        if self.share_trunk:
            outputs, value = self.actor.split_heads(outputs).values()
        else:
            value = self.critic.outputs(minibatch)
        agents = minibatch[self.context.group]
        distribution = self.policy.head.distribution(outputs, agents.get("action_mask", None))
        log_ratio = distribution.log_prob(agents["raw_action"]) - agents["log_prob"]
        ratio, entropy = log_ratio.exp(), distribution.entropy()
        target, old_value = agents["value_target"], agents.get("old_value", None)
        value_error = critic_error(value, target, old_value, self.value_clip, self.huber_delta)

        terms = {
            "term_objective": clipped_surrogate(
                ratio, agents["advantage"][..., 0], self.clip_epsilon
            ),
            "term_entropy": -self.entropy_weight * entropy,
            "term_critic": self.critic_coeff * value_error[..., 0],
        }
        acting = MaskedMean(weights.acting)
        alive = acting if weights.alive is weights.acting else MaskedMean(weights.alive)
        losses = {
            "loss_objective": acting(terms["term_objective"]),
            "loss_entropy": acting(terms["term_entropy"]),
            # The critic also learns while an agent waits for its turn: a batch may end there.
            "loss_critic": alive(terms["term_critic"]),
        }
        self.context.trace_loss({"ratio": ratio, **terms, **losses})
        with torch.no_grad():
            change = ratio - 1
            statistics = {
                "entropy": entropy,
                "kl": change - log_ratio.clamp(min=_LEAST_LOG_RATIO),
                "clip_fraction": change.abs() > self.clip_epsilon,
            }
            means = {name: acting(each) for name, each in statistics.items()}
        return of_all_processes(losses | means)
