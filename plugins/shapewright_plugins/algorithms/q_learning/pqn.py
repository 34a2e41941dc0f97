"""PQN (Gallici et al. 2025): Q-learning on each new batch, with no replay or target network."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.component import Schedule
from shapewright.runtime import (
    BatchSampler,
    LateRewards,
    LearnerContext,
    LossWeights,
    Optimiser,
    Trajectories,
)
from shapewright.shapes.keys import NEXT
from shapewright_plugins.algorithms.mixing.layers import Mixer
from shapewright_plugins.algorithms.mixing.learner import team_reward
from shapewright_plugins.algorithms.off_policy.learner import q_mean
from shapewright_plugins.algorithms.off_policy.weights import as_module
from shapewright_plugins.algorithms.ppo.learner import (
    OnPolicyLearner,
    advantages,
    explained_variance,
)
from shapewright_plugins.algorithms.q_learning.learner import (
    EpsilonGreedyPolicy,
    greedy_actions,
    values_of,
)


@dataclass
class PqnLearner(OnPolicyLearner):
    """The learner of PQN. Its options are documented in `Pqn`."""

    setup: InitVar[LearnerContext]
    _: KW_ONLY
    make_optimiser: Callable[..., torch.optim.Optimizer]
    is_mixed: bool
    share_parameters: bool
    epochs: int
    gamma: float
    td_lambda: float
    final_epsilon: float
    exploring: float
    max_grad_norm: float
    lr_schedule: Schedule

    def __post_init__(self, context: LearnerContext) -> None:
        self.context, self.head = context, context.action_head()
        self.q = context.network("values", writes="values", shared=self.share_parameters)
        self.mixer = Mixer(context)
        self.networks = as_module({"q": self.q, "mixer": self.mixer})
        self.policy: EpsilonGreedyPolicy = EpsilonGreedyPolicy(
            self.q, self.head, context.progress, self.final_epsilon, self.exploring
        )
        self.late_rewards = LateRewards(context, self.gamma)
        self.optimiser = Optimiser(
            context,
            self.make_optimiser,
            [self.networks],
            max_grad_norm=self.max_grad_norm,
            schedule=self.lr_schedule,
        )

    @torch.no_grad()
    def prepare(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        """Returns Peng's Q(lambda) targets of an `[env, time]` batch. No trace is cut."""
        steps = Trajectories(self.context, batch)
        values, next_values = steps.values(self._greedy_values)
        if self.is_mixed:
            _merge_into_team(steps, batch[NEXT, self.context.group, "mask"].to(values.device))
        outcomes = steps.outcomes | {"reward": self.late_rewards.credit(steps, values)}
        # With the greedy action's value as a state's value, GAE's targets are those of Q(lambda).
        _, targets = advantages(values, next_values, outcomes, self.gamma, self.td_lambda)
        self.explained = explained_variance(values, targets, steps.alive)
        return steps.beside_batch({"value_target": targets})

    def learn(self, sampler: BatchSampler) -> Mapping[str, float]:
        return {**super().learn(sampler), "epsilon": float(self.policy.epsilon)}

    def losses(self, minibatch: TensorDictBase, weights: LossWeights) -> dict[str, Tensor]:
        agents, (values, _) = minibatch[self.context.group], self.q.unroll(minibatch)
        taken = self._values_of(values, self.head.to_raw(agents["action"])[..., 0], minibatch)
        errors = taken - agents["value_target"][..., 0]
        squares = errors.square()
        loss = weights.mean_team(squares[..., 0]) if self.is_mixed else weights.mean_alive(squares)
        self.context.trace_loss(losses := {"loss_value": loss})
        return (
            losses
            | q_mean(taken, weights)
            | {"td_error": weights.mean_acting(errors.detach().abs())}
        )

    def parts(self) -> Mapping[str, Any]:
        return {"networks": self.networks, "optimiser": self.optimiser}

    def _greedy_values(self, steps: TensorDictBase) -> Tensor:
        values = self.q.outputs(steps)
        actions = greedy_actions(values, steps[self.context.group])
        return self._values_of(values, actions, steps)[..., None]

    def _values_of(self, values: Tensor, actions: Tensor, steps: TensorDictBase) -> Tensor:
        """Returns the `[..., agent]` values of actions. With a mixer, each agent has the team's."""
        if not self.is_mixed:
            return values_of(values, actions)
        team_values: Tensor = self.mixer(values, actions, steps)
        return team_values[..., None].expand_as(actions)


def _merge_into_team(steps: Trajectories, next_alive: Tensor) -> None:
    """Gives each agent its team's reward, and keeps it alive while any teammate is."""
    outcomes, alive = steps.outcomes, steps.alive[..., None]
    team = {"reward": team_reward(outcomes["reward"][..., 0])[..., None, None]}
    for flag in ("done", "terminated"):  # an agent that spawns keeps the team going too
        has_ended = (outcomes[flag] | ~alive) & ~(next_alive[..., None] & ~alive)
        team[flag] = has_ended.all(2, True)
    steps.outcomes = {name: tensor.expand_as(alive) for name, tensor in team.items()}
    steps.alive = steps.acting = steps.alive.any(2, True).expand_as(steps.alive)
