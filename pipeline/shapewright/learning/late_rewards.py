"""Credits the rewards that an agent gets after its death to its last step, in on-policy batches.

A replay buffer does the same exactly, when it samples. An on-policy batch is used before such
rewards have all arrived, so it needs an estimate.
"""

import torch
from torch import Tensor

from shapewright.backend.collectives import sum_over_processes
from shapewright.diagnostics.run_codes import ENV_HABIT
from shapewright.learning.context import LearnerContext
from shapewright.learning.trajectories import Trajectories

_DECAY = 0.8
"""Each batch multiplies the weight of older data by this, in the mean reward after death."""
_RARE = 0.25
"""If at most this share of a batch's deaths needs the estimate, its noise gives no warning."""


class LateRewards:
    """Moves rewards that arrive after an agent's death onto its last living step, for one group.

    If the episode continues beyond the batch, the rest of the reward is unknown. It is estimated as
    the mean of what that agent's recent deaths earned in later batches.
    """

    def __init__(self, context: LearnerContext, gamma: float) -> None:
        self._context, self._gamma = context, gamma
        self.sums: Tensor | None = None
        """`[3, agent, 1]`: count, sum and sum of squares of rewards paid after a death's batch."""
        # For each `[env, agent, 1]`: whether it died in an earlier batch and may still get rewards,
        # what it has received since that batch, and the discount from its death to this batch.
        self._is_waiting = torch.tensor(False)
        self._received = self._discount = torch.tensor(0.0)

    def credit(self, steps: Trajectories, values: Tensor) -> Tensor:
        """Returns `[env, time, agent, 1]` rewards, with post-death rewards added to the death step.

        Rewards due after the batch are estimated. Until an agent has an estimate, the reward of its
        death step is the critic's prediction in `values`, so that step's advantage is zero.
        """
        rewards: Tensor = steps.outcomes["reward"].clone()
        alive, ends = steps.alive[..., None], steps.ends[..., None]
        gamma = 1 if "acting" in steps.outcomes else self._gamma  # as for an agent that waits
        dies = alive & steps.outcomes["terminated"]
        is_open = dies & (_count_from_here(ends) == 0) & (_count_from_here(alive) == 1)
        is_over = (alive | ends).any(1)
        if self.sums is None and sum_over_processes((~alive & (rewards != 0)).sum()):
            self.sums = rewards.new_zeros(3, *rewards.shape[2:], dtype=torch.float64)
        if self.sums is None:
            self._track_deaths(is_open, is_over, torch.tensor(0.0), gamma)
            return rewards

        earned = torch.zeros_like(rewards[:, 0])
        for t in reversed(range(rewards.shape[1])):
            earned = rewards[:, t] + gamma * earned * ~ends[:, t]
            rewards[:, t] = torch.where(dies[:, t], earned, rewards[:, t])
            earned = earned * ~alive[:, t]
        settled = self._track_deaths(is_open, is_over, earned, gamma)
        self.sums = _DECAY * self.sums + sum_over_processes(settled)
        count, total, squares = self.sums
        varies = (count * squares > 2 * total.square()).any()  # the deviation exceeds the mean
        if varies & (is_open.sum() > _RARE * dies.sum()):
            self._warn_of_varying_rewards()
        estimates = torch.where(count > 0, rewards + (total / count).float(), values)
        return torch.where(is_open, estimates, rewards)

    def load(self, sums: list[list[list[float]]] | None) -> None:
        """Restores the statistics of rewards after death, unless the agent count has changed."""
        if sums and len(sums[0]) == self._context.agents:
            self.sums = torch.tensor(sums, dtype=torch.float64, device=self._context.device)

    def _track_deaths(
        self, is_open: Tensor, is_over: Tensor, earned: Tensor, gamma: float
    ) -> Tensor:
        """Adds up rewards after deaths across batches. Returns `[count, sum, sum of squares]`.

        These cover deaths whose episode ended or whose agent respawned (`is_over`). `is_open` marks
        new deaths whose episode outlasts this batch. `earned` is this batch's discounted reward.
        """
        received = self._received + self._discount * earned
        is_settled, still_waits = self._is_waiting & is_over, self._is_waiting & ~is_over
        steps_left = torch.arange(is_open.shape[1], 0, -1.0, device=is_open.device)
        discounts = gamma ** steps_left[:, None, None]
        self._discount = self._discount * discounts[0] * still_waits + (discounts * is_open).sum(1)
        self._is_waiting, self._received = still_waits | is_open.any(1), received * still_waits
        return torch.stack([(received.double() ** power * is_settled).sum(0) for power in range(3)])

    def _warn_of_varying_rewards(self) -> None:
        message = (
            f"`{self._context.group}` is paid very different amounts in later batches than its "
            "deaths, and an on-policy learner credits each such death with their mean"
        )
        fix = "give each env more steps in a batch: more frames, or fewer envs"
        keys = ("collector.frames_per_batch", "collector.num_envs")
        self._context.trace.warn(ENV_HABIT(message, *keys, help=fix).as_warning())


def _count_from_here(flags: Tensor) -> Tensor:
    return flags.flip(1).cumsum(1).flip(1)
