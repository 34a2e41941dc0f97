"""The learners of IQL, VDN and QMIX. No max is ever taken over an illegal action."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.modules import QMixer

from shapewright.runtime import (
    ActionHead,
    BatchSampler,
    GroupNetwork,
    LearnerContext,
    LossWeights,
    NetworkPolicy,
    Policy,
    Progress,
    build_network,
)
from shapewright.shapes.keys import NEXT, WHOLE_TEAM, nested
from shapewright_plugins.algorithms.off_policy.learner import TdLearner
from shapewright_plugins.algorithms.off_policy.weights import Weights


def legal_values(values: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return values
    return values.masked_fill(~mask.reshape(values.shape).bool(), -torch.inf)


def team_reward(rewards: Tensor) -> Tensor:
    """Returns the mean of `[..., agent]` rewards. Dead agents count, so a death cannot raise it."""
    return rewards.mean(-1)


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


class Mixer(nn.Module):
    """Mixes the living agents' Q-values into a team value: by their sum (VDN), or by QMIX.

    For QMIX, the Plan's `mixer` network encodes the state from which the mixing weights come.
    """

    def __init__(self, context: LearnerContext) -> None:
        super().__init__()
        planned = context.learning.networks.get("mixer")
        self._mask = context.key("mask")
        self._state_keys = (
            [nested(k.removesuffix(WHOLE_TEAM)) for k in planned.inputs] if planned else []
        )
        self.reader: nn.Module | None = None
        if planned and planned.scope == "team":
            self.reader = context.network("mixer", writes="state", shared=True)
        elif planned:
            self.reader = build_network(planned, context.agents)
        self.mix = (
            QMixer((planned.outputs,), planned.outputs, context.agents, "cpu") if planned else None
        )

    def forward(self, values: Tensor, steps: TensorDictBase) -> Tensor:
        """Mixes `[..., agent]` Q-values into `[...]` team values, given the state in `steps`."""
        alive: Tensor = steps[self._mask]
        values = values * alive
        if self.reader is None or self.mix is None:
            return values.sum(-1)
        if isinstance(self.reader, GroupNetwork):
            shares = alive / alive.sum(-1, keepdim=True).clamp(min=1)
            state = (self.reader.outputs(steps) * shares[..., None]).sum(-2)
        else:
            state = self.reader(*map(steps.get, self._state_keys))
        mixed: Tensor = self.mix(values[..., None], state)
        return mixed[..., 0]


@dataclass(kw_only=True)
class QLearner(TdLearner):
    """The learner of IQL. Its options are documented in `QLearning`."""

    final_epsilon: float
    exploring: float
    double_q: bool = True

    def build(self) -> tuple[Policy, Weights]:
        context = self.context
        make = partial(context.network, "values", writes="values", shared=self.share_parameters)
        self.q = make()
        self.target_q = self.targets.of(self.q, make)
        self.epsilon_greedy = EpsilonGreedyPolicy(
            self.q, self.head, context.progress, self.final_epsilon, self.exploring
        )
        return self.epsilon_greedy, self.build_networks()

    def build_networks(self) -> dict[str, nn.Module]:
        """Returns the Q network and its target by checkpoint name. VDN and QMIX add their mixer."""
        return {"q": self.q, "target_q": self.target_q}

    def learn(self, sampler: BatchSampler) -> Mapping[str, float]:
        return {**super().learn(sampler), "epsilon": float(self.epsilon_greedy.epsilon)}

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        taken, minibatch = self._taken_values(minibatch)
        error = taken - self.target_from(minibatch, self._best_values(minibatch[NEXT]))
        return {
            "loss_value": weights.mean_alive(error.square()),
            "td_error": error.detach().abs(),
        }

    def _taken_values(self, minibatch: TensorDictBase) -> tuple[Tensor, TensorDictBase]:
        """Returns the taken actions' Q-values, and the minibatch with recomputed RNN states."""
        values, minibatch = self.q.unroll(minibatch)
        return values.gather(-1, minibatch[self.context.key("raw_action")][..., None])[
            ..., 0
        ], minibatch

    @torch.no_grad()
    def _best_values(self, steps: TensorDictBase) -> Tensor:
        """Returns each agent's target-network Q-value of its greedy legal action, to bootstrap."""
        values = self.target_q.outputs(steps)
        mask = steps.get(self.context.key("action_mask"), None)
        ranked = self.q.outputs(steps) if self.double_q else values
        return values.gather(-1, legal_values(ranked, mask).argmax(-1, keepdim=True))[..., 0]


class MixedQLearner(QLearner):
    """The learner of VDN and QMIX."""

    def build_networks(self) -> dict[str, nn.Module]:
        self.mixer = Mixer(self.context)
        self.target_mixer = self.targets.of(self.mixer, partial(Mixer, self.context))
        return {
            "q": self.q,
            "mixer": self.mixer,
            "target_q": self.target_q,
            "target_mixer": self.target_mixer,
        }

    def rewards(self, minibatch: TensorDictBase) -> tuple[Tensor, Tensor, Tensor]:
        reward, steps, alive = super().rewards(minibatch)
        return team_reward(reward), steps.amax(-1), alive.any(-1)

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        taken, minibatch = self._taken_values(minibatch)
        after = minibatch[NEXT]
        next_value = self.target_mixer(self._best_values(after), after)
        all_terminated = ~after[self.context.group, "mask"].any(-1)
        error = self.mixer(taken, minibatch) - self.target_from(
            minibatch, next_value, all_terminated
        )
        return {
            "loss_value": weights.mean_team(error.square()),
            "td_error": error.detach().abs()[..., None].expand_as(weights.alive),
        }
