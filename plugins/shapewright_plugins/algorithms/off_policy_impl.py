"""What the off-policy and offline learners share: their loop and target networks."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from shapewright.acting.policy import RandomPolicy
from shapewright.component.base import Schedule
from shapewright.diagnostics.run_codes import ENV_HABIT
from shapewright.learning.context import LossWeights, Progress
from shapewright.learning.networks import GroupNetwork
from shapewright.learning.optimiser import only_losses
from shapewright.runtime import BatchSampler, Learner, LearnerContext, Optimiser, Policy
from shapewright.shapes.keys import NEXT, STEPS
from shapewright_plugins.algorithms.critic_impl import JointActions
from shapewright_plugins.algorithms.means_impl import bootstrapped, mean_metrics
from shapewright_plugins.algorithms.value_norm_impl import RewardNorm
from shapewright_plugins.algorithms.weights_impl import TargetNetworks, Weights, stored_as


def td_target(
    reward: Tensor, next_value: Tensor, terminated: Tensor, steps: Tensor, gamma: float
) -> Tensor:
    """Returns the n-step target, where `steps` lead to the next value. All have one shape."""
    target: Tensor = reward + gamma**steps * ~terminated * next_value
    return target


@dataclass
class OffPolicyLearner(Learner):
    """A learner that takes one gradient step on each minibatch of replayed steps.

    Its options are documented in `ReplayAlgorithm`. Its networks work on the `draw`: the action as
    a class index, or as numbers from -1 to 1, before it is put into its declared form.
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
        policy, weights = self.build()
        self.networks = stored_as(weights)
        trained = {name: each for name, each in weights.items() if not name.startswith("target_")}
        random = RandomPolicy(context.group, self.head)
        self.policy = WarmUpPolicy(policy, random, context.progress, self.warmup_frames)
        self.optimiser = Optimiser(
            context,
            self._torch_optimiser,
            [stored_as(trained)],
            max_grad_norm=self.max_grad_norm,
            schedule=self.lr_schedule,
        )
        self._joint_actions = JointActions(context)

    def _torch_optimiser(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        if self.critic_lr is None:
            return self.make_optimiser(parameters)
        critics = set(nn.ModuleList(self.context.networks["critic"]).parameters())
        return self.make_optimiser(
            [
                {"params": [each for each in parameters if each not in critics]},
                {"params": [each for each in parameters if each in critics], "lr": self.critic_lr},
            ]
        )

    @abstractmethod
    def build(self) -> tuple[Policy, Weights]:
        """Returns the policy, and all networks."""

    @abstractmethod
    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        """Returns the planned losses, each agent's `td_error`, and any other statistics."""

    def parts(self) -> Mapping[str, Any]:
        return {"networks": self.networks, "optimiser": self.optimiser}

    def learn(self, sampler: BatchSampler) -> Mapping[str, float]:
        updates = []
        is_warm = self.context.progress.frames >= self.warmup_frames
        for minibatch in sampler.samples(self.updates * is_warm):
            updates.append(self.update(minibatch))
            sampler.prioritize(minibatch, self.context.group, updates[-1].pop("td_error"))
        return mean_metrics(updates) | self.optimiser.metrics()

    def update(self, minibatch: TensorDictBase) -> dict[str, Tensor]:
        """Takes one gradient step. Returns its metrics and each agent's `td_error`."""
        losses = self.losses(self._completed(minibatch), self.context.loss_weights(minibatch))
        self.context.require_numbers(losses, but=["td_error"])
        self.context.trace_loss(losses)
        self.optimiser.step(losses)
        return {name: tensor.detach() for name, tensor in losses.items()}

    def assess(self, sample: TensorDictBase) -> Mapping[str, Tensor]:
        return only_losses(self.losses(self._completed(sample), self.context.loss_weights(sample)))

    def _completed(self, minibatch: TensorDictBase) -> TensorDictBase:
        """Returns a copy with the keys that losses read."""
        group, minibatch = self.context.group, minibatch.copy()
        own, after = minibatch.get(group), minibatch.get((NEXT, group))
        draw = self.head.draw_of(own.get("action"))
        own.set("draw", draw[..., 0] if len(self.context.action.choices) == 1 else draw)
        after.set("mask", bootstrapped(own, after))
        if self.context.agent_rows:
            after.set("agent_index", own.get("agent_index"))
        self._joint_actions.add_to(minibatch)
        return minibatch


@dataclass(kw_only=True)
class TdLearner(OffPolicyLearner):
    """A learner of temporal differences. `build` gets its target networks from `targets`."""

    gamma: float
    tau: float
    normalize_rewards: bool = False

    def __post_init__(self, context: LearnerContext) -> None:
        self.targets = TargetNetworks(self.tau)
        self.reward_norm = RewardNorm(self.gamma).to(context.device)
        super().__post_init__(context)

    def parts(self) -> Mapping[str, Any]:
        norm = {"reward_norm": self.reward_norm} if self.normalize_rewards else {}
        return {**super().parts(), **norm}

    def learn(self, sampler: BatchSampler) -> Mapping[str, float]:
        metrics = super().learn(sampler)
        if self.normalize_rewards and (reward := self.reward_norm.constant):
            message = f"every reward of `{self.context.group}` so far is {reward:g}, and becomes 0"
            fix = "where only an episode's length tells good from bad, turn it off"
            self.context.trace.warn(
                ENV_HABIT(message, "algorithm.normalize_rewards", help=fix).as_warning()
            )
        return metrics

    def learnt_rewards(self, rewards: Tensor, steps: Tensor, alive: Tensor) -> Tensor:
        """Returns a minibatch's n-step rewards, standardised if `normalize_rewards` says so."""
        if not self.normalize_rewards:
            return rewards
        rewards, steps = rewards[..., None], steps[..., None]
        self.reward_norm.observe(rewards, steps, alive)
        return self.reward_norm.standardised(rewards, steps)[..., 0]

    def target_from(self, minibatch: TensorDictBase, next_value: Tensor) -> Tensor:
        """Returns each agent's `td_target`, given the `[..., agent]` values of what comes next."""
        own, after = minibatch[self.context.group], minibatch[NEXT, self.context.group]
        steps, terminated = own[STEPS][..., 0], after["terminated"][..., 0]
        reward = self.learnt_rewards(after["reward"][..., 0], steps, own["mask"])
        return td_target(reward, next_value, terminated, steps, self.gamma)

    def update(self, minibatch: TensorDictBase) -> dict[str, Tensor]:
        metrics = super().update(minibatch)
        self.targets.update()
        return metrics


@dataclass
class WarmUpPolicy:
    """A policy whose exploring actions are replaced by random ones for a run's first frames."""

    policy: Policy
    random: Policy
    progress: Progress
    frames: int

    @property
    def network(self) -> GroupNetwork | None:
        return getattr(self.policy, "network", None)

    def act(self, observations: TensorDictBase, *, explore: bool) -> Mapping[str, Tensor]:
        chosen = self.policy.act(observations, explore=explore)  # a recurrent state moves on
        if explore and self.progress.frames < self.frames:
            return {**chosen, **self.random.act(observations, explore=True)}
        return chosen
