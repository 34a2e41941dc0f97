"""The learners of IQL, VDN and QMIX. No max is ever taken over an illegal action."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModule, TensorDictModuleBase
from torch import Tensor, nn
from torchrl.modules import QMixer
from torchrl.objectives import DQNLoss, LossModule

from shapewright.building import build
from shapewright.runtime import BatchSampler, LearnerContext, Policy
from shapewright.runtime.learning.context import LossWeights, Progress
from shapewright.runtime.policies.distributions import ActionHead
from shapewright.runtime.policies.networks import GroupNetwork
from shapewright.runtime.policies.policy import NetworkPolicy
from shapewright.shapes.keys import NEXT, STEPS, WHOLE_TEAM, nested
from shapewright_plugins.algorithms.means_impl import masked_mean
from shapewright_plugins.algorithms.off_policy_impl import TdLearner, td_target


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


class QNetwork(TensorDictModuleBase):
    """Writes each action's value, the best legal action, and that action's value."""

    def __init__(self, context: LearnerContext, *, shared: bool) -> None:
        super().__init__()
        self.network = context.network("values", writes="values", shared=shared)
        self.mask_key = context.key("action_mask")
        self.in_keys = self.network.in_keys
        self.out_keys = [context.key(name) for name in ("values", "draw", "value")]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        values = self.network.outputs(tensordict)
        best = legal_values(values, tensordict.get(self.mask_key, None)).argmax(-1, keepdim=True)
        for key, tensor in zip(
            self.out_keys, (values, best[..., 0], values.gather(-1, best)), strict=True
        ):
            tensordict.set(key, tensor)
        return tensordict


class Mixer(nn.Module):
    """Mixes the living agents' values: by their sum, or by QMIX if the Plan has its network."""

    def __init__(self, context: LearnerContext) -> None:
        super().__init__()
        planned = context.learning.networks.get("mixer")
        self.state_keys = (
            [nested(k.removesuffix(WHOLE_TEAM)) for k in planned.inputs] if planned else []
        )
        self.reader = build(planned.recipe) if planned else None
        self.mix = (
            QMixer((planned.outputs,), planned.outputs, context.agents, "cpu") if planned else None
        )

    def forward(self, values: Tensor, alive: Tensor, *state: Tensor) -> Tensor:
        """Takes values as `[..., agent, 1]`, and returns `[...]`."""
        values = values * alive[..., None]
        if self.reader is None or self.mix is None:
            return values.sum(-2)[..., 0]
        mixed: Tensor = self.mix(values.contiguous(), self.reader(*state))
        return mixed[..., 0]


@dataclass(kw_only=True)
class QLearner(TdLearner):
    """The learner of IQL, on TorchRL's DQN loss. Its options are in `QLearning`."""

    final_epsilon: float
    exploring: float
    double_q: bool = True

    def build(self) -> tuple[Policy, Any]:
        self.q = QNetwork(self.context, shared=self.share_parameters)
        self.epsilon_greedy = EpsilonGreedyPolicy(
            self.q.network, self.head, self.context.progress, self.final_epsilon, self.exploring
        )
        return self.epsilon_greedy, self.build_loss()

    def build_loss(self) -> Any:
        loss = DQNLoss(
            self.q, action_space="categorical", double_dqn=self.double_q, reduction="none"
        )
        keys = {"action": "draw", "action_value": "values", "priority": "td_error"}
        return self.with_keys(loss, **keys, value="value")

    def learn(self, sampler: BatchSampler) -> Mapping[str, float]:
        return {**super().learn(sampler), "epsilon": self.epsilon_greedy.epsilon}

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        squared_error = self.networks(self.q.network.unrolled(minibatch))["loss"]
        return {
            "loss_value": masked_mean(squared_error, weights.alive),
            "td_error": squared_error.detach().sqrt(),
        }


class _MixedNetworks(LossModule):
    """The Q network, the mixer and a target of each, under the names that checkpoints have."""

    local_value_network: TensorDictModule
    local_value_network_params: TensorDictParams
    target_local_value_network_params: TensorDictParams
    mixer_network: TensorDictModule
    mixer_network_params: TensorDictParams
    target_mixer_network_params: TensorDictParams

    def __init__(self, q: Any, mixer: TensorDictModule) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.convert_to_functional(q, "local_value_network", create_target_params=True)
        self.convert_to_functional(mixer, "mixer_network", create_target_params=True)


class MixedQLearner(QLearner):
    """The learner of VDN and QMIX. TorchRL's loss for them cannot leave a dead team's rows out."""

    def build_loss(self) -> Any:
        mixer = Mixer(self.context).to(self.context.device)
        self._mixer_inputs = [self.context.key("mask"), *mixer.state_keys]
        self.mixer = TensorDictModule(mixer, ["values", *self._mixer_inputs], ["team_value"])
        return _MixedNetworks(self.q, self.mixer)

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        values, minibatch = self.q.network.unroll(minibatch)
        own, after = minibatch.get(self.context.group), minibatch.get((NEXT, self.context.group))
        taken = values.gather(-1, own["draw"][..., None])
        target = td_target(
            team_reward(after["reward"][..., 0]),
            self._next_team_value(minibatch.get(NEXT)),
            ~after["mask"].any(-1),
            own[STEPS][..., 0].amax(-1),
            self.gamma,
        )
        error = self._team_value(taken, minibatch) - target
        weight = weights.alive.amax(-1)
        return {
            "loss_value": (weight * error.square()).sum() / weight.sum().clamp(min=1e-20),
            "td_error": error.detach().abs()[..., None].expand_as(weights.alive),
        }

    @torch.no_grad()
    def _next_team_value(self, steps: TensorDictBase) -> Tensor:
        """Returns the target networks' value of the best legal actions."""
        online = self.q.network.outputs(steps) if self.double_q else None
        with (
            self.networks.target_local_value_network_params.to_module(self.q),
            self.networks.target_mixer_network_params.to_module(self.mixer),
        ):
            values, mask = self.q.network.outputs(steps), steps.get(self.q.mask_key, None)
            best = legal_values(values if online is None else online, mask).argmax(-1, keepdim=True)
            return self._team_value(values.gather(-1, best), steps)

    def _team_value(self, values: Tensor, steps: TensorDictBase) -> Tensor:
        mixed: Tensor = self.mixer.module(values, *map(steps.get, self._mixer_inputs))
        return mixed
