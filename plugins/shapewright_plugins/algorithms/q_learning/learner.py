"""The learners of IQL, VDN, QMIX and QPLEX. No max is ever taken over an illegal action."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from shapewright.runtime import (
    ActionHead,
    BatchSampler,
    GroupNetwork,
    LossWeights,
    NetworkPolicy,
    Policy,
    Progress,
)
from shapewright.shapes.keys import NEXT
from shapewright_plugins.algorithms.mixing.learner import TeamTdLearner
from shapewright_plugins.algorithms.off_policy.learner import TdLearner, q_mean
from shapewright_plugins.algorithms.off_policy.weights import Weights


def legal_values(values: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return values
    return values.masked_fill(~mask.reshape(values.shape).bool(), -torch.inf)


def greedy_actions(values: Tensor, agents: TensorDictBase) -> Tensor:
    """Returns each agent's best legal action, given its Q-values and its group's tensors."""
    return legal_values(values, agents.get("action_mask", None)).argmax(-1)


def values_of(values: Tensor, actions: Tensor) -> Tensor:
    """Picks the Q-values of `[..., agent]` actions from those of all actions."""
    return values.gather(-1, actions[..., None])[..., 0]


def lambda_returns(targets: Tensor, next_values: Tensor, carries: Tensor) -> Tensor:
    """Turns `[slice, time, ...]` one-step targets into lambda-returns.

    `carries` is gamma times lambda where the slice's following step continues the step, else 0.
    """
    returns = [targets[:, -1]]
    for t in reversed(range(targets.shape[1] - 1)):
        returns.append(targets[:, t] + carries[:, t] * (returns[-1] - next_values[:, t]))
    return torch.stack(returns[::-1], 1)


@dataclass
class EpsilonGreedyPolicy(NetworkPolicy):
    """A policy that takes a random legal action with probability epsilon, and else the best one."""

    is_stochastic = False

    network: GroupNetwork
    head: ActionHead
    progress: Progress
    final_epsilon: float
    exploring: float
    """The share of the run over which epsilon falls from 1 to `final_epsilon`."""

    @property
    def epsilon(self) -> Tensor | float:
        if not (span := self.exploring * self.progress.total_frames):
            return self.final_epsilon
        falling = 1 - self.progress.clock * ((1 - self.final_epsilon) / span)
        return falling.clamp(min=self.final_epsilon)

    def choose(self, outputs: Tensor, mask: Tensor | None, *, explore: bool) -> dict[str, Tensor]:
        raw_action = legal_values(outputs, mask).argmax(-1, keepdim=True)
        if explore:
            is_random = torch.rand_like(raw_action, dtype=torch.float32) < self.epsilon
            raw_action = torch.where(
                is_random, self.head.random(raw_action.shape[:-1], mask), raw_action
            )
        return {"action": self.head.action(raw_action)}


@dataclass(kw_only=True)
class QLearner(TdLearner):
    """The learner of IQL. Its options are documented in `QLearning`."""

    final_epsilon: float
    exploring: float
    double_q: bool = True
    td_lambda: float = 0

    def build_policy(self) -> tuple[Policy, Weights]:
        context = self.context
        make = partial(context.network, "values", writes="values", shared=self.share_parameters)
        self.q = make()
        self.target_q = self.targets.of(self.q, make)
        self.epsilon_greedy = EpsilonGreedyPolicy(
            self.q, self.head, context.progress, self.final_epsilon, self.exploring
        )
        return self.epsilon_greedy, self.build_networks()

    def build_networks(self) -> dict[str, nn.Module]:
        """Returns the Q network and its target by checkpoint name. A mixer is added to them."""
        return {"q": self.q, "target_q": self.target_q}

    def next_action(self, steps: TensorDictBase) -> Tensor:
        actions = greedy_actions(self.q.outputs(steps), steps[self.context.group])
        return self.head.action(actions[..., None])

    def learn(self, sampler: BatchSampler) -> Mapping[str, float]:
        return {**super().learn(sampler), "epsilon": float(self.epsilon_greedy.epsilon)}

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        values, minibatch = self.q.unroll(minibatch)
        taken = values_of(values, minibatch[self.context.key("raw_action")])
        next_values, next_actions, _ = self.next_values(minibatch)
        error = taken - self.target_from(minibatch, values_of(next_values, next_actions))
        return {
            "loss_value": weights.mean_alive(error.square()),
            "td_error": error.detach().abs(),
            **q_mean(taken, weights),
        }

    @torch.no_grad()
    def next_values(self, minibatch: TensorDictBase) -> tuple[Tensor, Tensor, TensorDictBase]:
        """Returns the target network's next Q-values, the greedy actions, and the next steps."""
        values, after = self.target_q.unroll(minibatch[NEXT])
        # `unroll` has put the online network's states into the minibatch, so one step is enough.
        ranked = self.q.step(minibatch[NEXT])[0] if self.double_q else values
        return values, greedy_actions(ranked, after[self.context.group]), after

    def target_from(
        self, minibatch: TensorDictBase, next_value: Tensor, terminated: Tensor | None = None
    ) -> Tensor:
        targets = super().target_from(minibatch, next_value, terminated)
        if not self.td_lambda:
            return targets
        if terminated is None:
            terminated = minibatch[NEXT, self.context.group, "terminated"][..., 0]
        _, steps, alive = self.rewards(minibatch)  # padding counts as dead
        continues = alive.roll(-1, 1) & ~terminated
        carries = (self.gamma * self.td_lambda) ** steps * continues
        return lambda_returns(targets, next_value, carries)


class MixedQLearner(TeamTdLearner, QLearner):
    """The learner of VDN, QMIX, QPLEX and a user's mixer."""

    def build_networks(self) -> dict[str, nn.Module]:
        self.build_mixers()
        return {
            "q": self.q,
            "mixer": self.mixer,
            "target_q": self.target_q,
            "target_mixer": self.target_mixer,
        }

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        values, minibatch = self.q.unroll(minibatch)
        value = self.mixer(values, minibatch[self.context.key("raw_action")], minibatch)
        next_value = self.target_mixer(*self.next_values(minibatch))
        return self.value_loss(minibatch, value, next_value, weights)
