"""Credits what an agent is paid after its death to its last step, for an on-policy learner."""

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.diagnostics.run_codes import ENV_HABIT
from shapewright.runtime import LearnerContext
from shapewright.runtime.distributed import sum_over_processes

_DECAY = 0.8
"""How much of its weight a payment keeps with each further batch."""


class LateRewards:
    """Credits one group's late rewards. It changes nothing in an env that has never paid one.

    If a death's episode outlasts its batch, the rest of its reward is not yet known. The death is
    credited with the mean of what that agent's recent deaths were paid after their batches.
    """

    def __init__(self, context: LearnerContext, gamma: float) -> None:
        self._context, self._gamma = context, gamma
        self.sums: Tensor | None = None
        """`[3, agent, 1]`: the count of such payments, their sum, and the sum of their squares."""
        # For each `[env, agent, 1]`: whether it died in an earlier batch and may still be paid,
        # what it has been paid since that batch, and the discount from its death to this batch.
        self._is_waiting = torch.tensor(False)
        self._paid = self._discount = torch.tensor(0.0)

    def credited(
        self, outcomes: TensorDictBase, alive: Tensor, ends: Tensor, values: Tensor
    ) -> Tensor:
        """Returns `[env, time, agent, 1]` rewards, with the dead's added to their last steps.

        `ends` flags each env's last steps. Until there is a mean for an agent, a death whose
        episode outlasts the batch is given the critic's value, and so has no advantage.
        """
        rewards: Tensor = outcomes.get("reward").clone()
        alive, ends = alive[..., None], ends[..., None]
        gamma = 1 if "acting" in outcomes else self._gamma  # as for an agent that waits
        dies = alive & outcomes.get("terminated")
        outlasts = dies & (_from_here_on(ends) == 0) & (_from_here_on(alive) == 1)
        if self.sums is None and sum_over_processes((~alive & (rewards != 0)).sum()):
            self.sums = torch.zeros(3, *rewards.shape[2:], dtype=torch.float64)
        if self.sums is None:
            self._follow_deaths(outlasts, (alive | ends).any(1), torch.tensor(0.0), gamma)
            return rewards

        earned = torch.zeros_like(rewards[:, 0])
        for t in reversed(range(rewards.shape[1])):
            earned = rewards[:, t] + gamma * earned * ~ends[:, t]
            rewards[:, t] = torch.where(dies[:, t], earned, rewards[:, t])
            earned = earned * ~alive[:, t]
        settled = self._follow_deaths(outlasts, (alive | ends).any(1), earned, gamma)
        self.sums = _DECAY * self.sums + sum_over_processes(settled)
        self._warn_if_payments_vary(self.sums)
        count, total, _ = self.sums
        estimates = torch.where(count > 0, rewards + (total / count).float(), values)
        return torch.where(outlasts, estimates, rewards)

    def _follow_deaths(
        self, outlasts: Tensor, is_over: Tensor, earned: Tensor, gamma: float
    ) -> Tensor:
        """Adds what earlier batches' deaths `earned` in this one, and notes the new deaths.

        Returns the `sums` of the earlier deaths whose wait `is_over`.
        """
        paid = self._paid + self._discount * earned
        is_settled, still_waits = self._is_waiting & is_over, self._is_waiting & ~is_over
        discounts = gamma ** torch.arange(outlasts.shape[1], 0, -1.0)[:, None, None]
        self._discount = self._discount * discounts[0] * still_waits + (discounts * outlasts).sum(1)
        self._is_waiting, self._paid = still_waits | outlasts.any(1), paid * still_waits
        return torch.stack([(paid.double() ** power * is_settled).sum(0) for power in range(3)])

    def _warn_if_payments_vary(self, sums: Tensor) -> None:
        count, total, squares = sums
        if (count * squares > 2 * total.square()).any():  # their deviation exceeds their mean
            message = (
                f"`{self._context.group}` is paid very different amounts in later batches than its "
                "deaths, and an on-policy learner credits each such death with their mean"
            )
            fix = "give each env more steps in a batch: more frames, or fewer envs"
            keys = ("collector.frames_per_batch", "collector.num_envs")
            self._context.trace.warn(ENV_HABIT(message, *keys, help=fix).as_warning())


def _from_here_on(flags: Tensor) -> Tensor:
    """Counts the `[env, time, ...]` flags that are set at each step or later."""
    return flags.flip(1).cumsum(1).flip(1)
