"""The update loop, the TD targets and the warm-up that off-policy and offline learners share."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from shapewright.component import Schedule
from shapewright.diagnostics.run_codes import ENV_HABIT
from shapewright.runtime import (
    BatchSampler,
    GradientLearner,
    GroupNetwork,
    LearnerContext,
    LossWeights,
    Optimiser,
    Policy,
    Progress,
    RandomPolicy,
    has_next_value,
)
from shapewright.shapes.keys import NEXT, STEPS
from shapewright_plugins.algorithms.off_policy.critic import JointActions
from shapewright_plugins.algorithms.off_policy.reward_norm import RewardNorm
from shapewright_plugins.algorithms.off_policy.weights import TargetNetworks, Weights, as_module

_MEAN_TD_ERROR = "_mean_td_error"
"""The name of the mean within an update, where `td_error` is the tensor of each agent's error."""


def q_mean(values: Tensor, weights: LossWeights) -> dict[str, Tensor]:
    """Returns the metric `q_mean`, from the `[..., agent]` Q-values of the sampled actions."""
    return {"q_mean": weights.mean_acting(values.detach(), weighted=False)}


def td_target(
    reward: Tensor, next_value: Tensor, terminated: Tensor, steps: Tensor, gamma: float
) -> Tensor:
    """Returns the n-step TD target. `reward` is the discounted sum of the next `steps` rewards."""
    target: Tensor = reward + gamma**steps * ~terminated * next_value
    return target


@dataclass
class OffPolicyLearner(GradientLearner):
    """The base class of learners that train on minibatches from a replay buffer.

    A subclass's `losses` must also return a per-agent `td_error`, for prioritised replay. It finds
    the replayed action under `raw_action`. The options are documented in `ReplayAlgorithm`.
    """

    setup: InitVar[LearnerContext]
    _: KW_ONLY
    make_optimiser: Callable[..., torch.optim.Optimizer]
    updates: int
    warmup_frames: int = 0
    share_parameters: bool
    max_grad_norm: float
    lr_schedule: Schedule = "constant"
    critic_lr: float | None = None

    def __post_init__(self, context: LearnerContext) -> None:
        self.context, self.head = context, context.action_head()
        policy, weights = self.build_policy()
        self.networks = as_module(weights)
        trained = {name: part for name, part in weights.items() if not name.startswith("target_")}
        random = RandomPolicy(context.group, self.head)
        self.policy = WarmUpPolicy(policy, random, context.progress, self.warmup_frames)
        self.optimiser = Optimiser(
            context,
            self._torch_optimiser,
            [as_module(trained)],
            max_grad_norm=self.max_grad_norm,
            schedule=self.lr_schedule,
        )
        self._joint_actions = JointActions(context)

    @abstractmethod
    def build_policy(self) -> tuple[Policy, Weights]:
        """Builds the networks. Returns the policy, and all networks by name."""

    def parts(self) -> Mapping[str, Any]:
        return {"networks": self.networks, "optimiser": self.optimiser}

    def learn(self, sampler: BatchSampler) -> Mapping[str, float]:
        updates = []
        is_warm = self.context.progress.frames >= self.warmup_frames
        for minibatch in sampler.lazy_samples(self.updates if is_warm else 0):
            updates.append(self.update_lazily(minibatch))
            sampler.prioritize(minibatch, self.context.group, updates[-1].pop("td_error"))
        return self.metrics(updates)

    def gradient_step(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        results = super().gradient_step(self._with_loss_inputs(minibatch), weights)
        self.context.trace_loss(results)
        return results

    def assess(self, sample: TensorDictBase) -> Mapping[str, Tensor]:
        losses = self.losses(self._with_loss_inputs(sample), self.context.loss_weights(sample))
        return {name: loss for name, loss in losses.items() if name.startswith("loss_")}

    def _with_loss_inputs(self, minibatch: TensorDictBase) -> TensorDictBase:
        """Returns a copy of the minibatch with the extra tensors that the losses read.

        These are `raw_action`, a next `mask` of who has a value to bootstrap, and joint actions.
        """
        group, minibatch = self.context.group, minibatch.copy()
        agents, next_agents = minibatch.get(group), minibatch.get((NEXT, group))
        raw = self.head.to_raw(agents.get("action"))
        agents.set("raw_action", raw[..., 0] if len(self.context.action.choices) == 1 else raw)
        next_agents.set("mask", has_next_value(agents, next_agents))
        self._joint_actions.add_to(minibatch)
        return minibatch

    def _torch_optimiser(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        if self.critic_lr is None:
            return self.make_optimiser(parameters)
        critic = set(nn.ModuleList(self.context.networks["critic"]).parameters())
        actor_group = {"params": [p for p in parameters if p not in critic]}
        critic_group = {"params": [p for p in parameters if p in critic], "lr": self.critic_lr}
        return self.make_optimiser([actor_group, critic_group])


@dataclass(kw_only=True)
class TdLearner(OffPolicyLearner):
    """The base of off-policy learners that bootstrap n-step TD targets from target networks."""

    gamma: float
    tau: float
    normalize_rewards: bool = False

    def __post_init__(self, context: LearnerContext) -> None:
        self.targets, self.reward_norm = TargetNetworks(self.tau), RewardNorm(self.gamma)
        super().__post_init__(context)

    def parts(self) -> Mapping[str, Any]:
        norm = {"reward_norm": self.reward_norm} if self.normalize_rewards else {}
        return {**super().parts(), **norm}

    def learn(self, sampler: BatchSampler) -> Mapping[str, float]:
        logged = super().learn(sampler).items()
        metrics = {"td_error" if name == _MEAN_TD_ERROR else name: value for name, value in logged}
        if self.normalize_rewards and (reward := self.reward_norm.constant):
            message = f"every reward of `{self.context.group}` so far is {reward:g}, and becomes 0"
            fix = "where only an episode's length tells good from bad, turn it off"
            warning = ENV_HABIT(message, "algorithm.normalize_rewards", help=fix).as_warning()
            self.context.trace.warn(warning)
        return metrics

    def gradient_step(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        if self.normalize_rewards:
            self.reward_norm.observe(*self.rewards(minibatch))
        results = super().gradient_step(minibatch, weights)
        self.targets.update()
        return results | {_MEAN_TD_ERROR: weights.mean_acting(results["td_error"], weighted=False)}

    def rewards(self, minibatch: TensorDictBase) -> tuple[Tensor, Tensor, Tensor]:
        """Returns each agent's discounted n-step reward sum, its n, and whether it is alive."""
        agents, next_agents = minibatch[self.context.group], minibatch[NEXT, self.context.group]
        return next_agents["reward"][..., 0], agents[STEPS][..., 0], agents["mask"]

    def target_from(
        self, minibatch: TensorDictBase, next_value: Tensor, terminated: Tensor | None = None
    ) -> Tensor:
        """Returns the n-step TD target: the minibatch's rewards plus the discounted `next_value`.

        Nothing is bootstrapped where `terminated`, which defaults to each agent's stored flag.
        """
        reward, steps, _ = self.rewards(minibatch)
        if self.normalize_rewards:
            reward = self.reward_norm.standardise(reward, steps)
        if terminated is None:
            terminated = minibatch[NEXT, self.context.group, "terminated"][..., 0]
        return td_target(reward, next_value, terminated, steps, self.gamma)


@dataclass
class WarmUpPolicy:
    """Wraps a policy, and explores with uniformly random actions during a run's first `frames`."""

    policy: Policy
    random: Policy
    progress: Progress
    frames: int

    def __post_init__(self) -> None:
        self.progress.add_milestone(self.frames)

    @property
    def network(self) -> GroupNetwork | None:
        return getattr(self.policy, "network", None)

    def act(self, observations: TensorDictBase, *, explore: bool) -> Mapping[str, Tensor]:
        outputs = self.policy.act(observations, explore=explore)  # advances a recurrent state
        if explore and not self.progress.reached[self.frames]:
            return {**outputs, **self.random.act(observations, explore=True)}
        return outputs
