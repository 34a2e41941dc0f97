"""The learners of IQL, VDN and QMIX. No max is ever taken over an illegal action."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.modules import QMixer

from shapewright.acting.distributions import ActionHead
from shapewright.acting.policy import NetworkPolicy
from shapewright.learning.context import LossWeights, Progress
from shapewright.learning.networks import GroupNetwork, built
from shapewright.runtime import BatchSampler, LearnerContext, Policy
from shapewright.runtime.distributed import mean_over_processes
from shapewright.shapes.keys import NEXT, STEPS, WHOLE_TEAM, nested
from shapewright_plugins.algorithms.means_impl import masked_mean
from shapewright_plugins.algorithms.off_policy_impl import TdLearner, td_target
from shapewright_plugins.algorithms.weights_impl import Weights


def legal_values(values: Tensor, mask: Tensor | None) -> Tensor:
    """Returns `[..., action]` values with minus infinity for each illegal action."""
    if mask is None:
        return values
    return values.masked_fill(~mask.reshape(values.shape).bool(), -torch.inf)


def team_reward(rewards: Tensor) -> Tensor:
    """Returns the mean of `[..., agent]` rewards. The dead count, so no death can raise it."""
    return rewards.mean(-1)


@dataclass
class EpsilonGreedyPolicy(NetworkPolicy):
    """A policy that takes the best legal action or, with a falling chance, a random one."""

    is_stochastic = False

    network: GroupNetwork
    head: ActionHead
    progress: Progress
    final_epsilon: float
    exploring: float
    """The share of the run over which epsilon falls from 1."""

    @property
    def epsilon(self) -> float:
        span = self.exploring * self.progress.total_frames
        done = self.progress.frames / span if span else 1
        return max(self.final_epsilon, 1 - done * (1 - self.final_epsilon))

    def choose(self, outputs: Tensor, mask: Tensor | None, *, explore: bool) -> dict[str, Tensor]:
        draw = legal_values(outputs, mask).argmax(-1, keepdim=True)
        if explore:
            is_random = torch.rand(draw.shape, device=draw.device) < self.epsilon
            draw = torch.where(is_random, self.head.random(draw.shape[:-1], mask), draw)
        return {"action": self.head.action(draw)}


class Mixer(nn.Module):
    """Mixes the living agents' values: by their sum, or by QMIX if the Plan has its network.

    QMIX is told of the state by that network or, if it sees the team, by its mean over the living.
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
            self.reader = built(planned, context.agents)
        self.mix = (
            QMixer((planned.outputs,), planned.outputs, context.agents, "cpu") if planned else None
        )

    def forward(self, values: Tensor, steps: TensorDictBase) -> Tensor:
        """Takes values as `[..., agent]`, and returns `[...]`."""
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
        """Builds any further networks, and returns all by their stored names."""
        return {
            "value_network_params.network": self.q,
            "target_value_network_params.network": self.target_q,
        }

    def learn(self, sampler: BatchSampler) -> Mapping[str, float]:
        return {**super().learn(sampler), "epsilon": self.epsilon_greedy.epsilon}

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        taken, minibatch = self._taken_values(minibatch)
        error = taken - self.target_from(minibatch, self._best_values(minibatch[NEXT]))
        return {
            "loss_value": masked_mean(error.square(), weights.alive),
            "td_error": error.detach().abs(),
        }

    def _taken_values(self, minibatch: TensorDictBase) -> tuple[Tensor, TensorDictBase]:
        """Returns the values of the actions taken, and the minibatch as `unroll` leaves it."""
        values, minibatch = self.q.unroll(minibatch)
        return values.gather(-1, minibatch[self.context.key("draw")][..., None])[..., 0], minibatch

    @torch.no_grad()
    def _best_values(self, steps: TensorDictBase) -> Tensor:
        """Returns the target network's values of the best legal actions."""
        values, mask = (
            self.target_q.outputs(steps),
            steps.get(self.context.key("action_mask"), None),
        )
        judged = self.q.outputs(steps) if self.double_q else values
        return values.gather(-1, legal_values(judged, mask).argmax(-1, keepdim=True))[..., 0]


class MixedQLearner(QLearner):
    """The learner of VDN and QMIX."""

    def build_networks(self) -> dict[str, nn.Module]:
        def make() -> Mixer:
            return Mixer(self.context).to(self.context.device)

        self.mixer = make()
        self.target_mixer = self.targets.of(self.mixer, make)
        return {
            "local_value_network_params.network": self.q,
            "mixer_network_params.module": self.mixer,
            "target_local_value_network_params.network": self.target_q,
            "target_mixer_network_params.module": self.target_mixer,
        }

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        taken, minibatch = self._taken_values(minibatch)
        own, after = minibatch[self.context.group], minibatch[NEXT, self.context.group]
        steps, reward = own[STEPS][..., 0].amax(-1), team_reward(after["reward"][..., 0])
        target = td_target(
            self.learnt_rewards(reward, steps, own["mask"].any(-1)),
            self.target_mixer(self._best_values(minibatch[NEXT]), minibatch[NEXT]),
            ~after["mask"].any(-1),
            steps,
            self.gamma,
        )
        error = self.mixer(taken, minibatch) - target
        weight = weights.alive.amax(-1)
        total = mean_over_processes(weight.sum())
        return {
            "loss_value": (weight * error.square()).sum() / total.clamp(min=1e-20),
            "td_error": error.detach().abs()[..., None].expand_as(weights.alive),
        }
