"""Brings what an agent is paid after its death to its last step, within an on-policy batch."""

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.diagnostics.run_codes import ENV_HABIT
from shapewright.runtime import LearnerContext
from shapewright.runtime.distributed import sum_over_processes


class LateRewards:
    """Credits one group's late rewards. It changes nothing in an env that has never paid one."""

    def __init__(self, context: LearnerContext, gamma: float) -> None:
        self._context, self._gamma = context, gamma
        self._has_met_one = False

    def credited(
        self, outcomes: TensorDictBase, alive: Tensor, ends: Tensor, values: Tensor
    ) -> Tensor:
        """Returns `[env, time, agent, 1]` rewards, with the dead's added to their last steps.

        `ends` flags each env's last steps. A death whose episode outlasts the batch is given the
        critic's value of it, since what it will bring is not yet known.
        """
        rewards: Tensor = outcomes.get("reward").clone()
        alive = alive[..., None]
        is_late = ~alive & (rewards != 0)
        self._has_met_one = self._has_met_one or bool(sum_over_processes(is_late.sum()))
        if not self._has_met_one:
            return rewards
        gamma = 1 if "acting" in outcomes else self._gamma  # as for an agent that waits
        dies = alive & outcomes.get("terminated")
        earned, is_unknown = torch.zeros_like(rewards[:, 0]), torch.ones_like(alive[:, 0])
        for t in reversed(range(rewards.shape[1])):
            goes_on = ~ends[:, t, None]
            earned, is_unknown = rewards[:, t] + gamma * earned * goes_on, is_unknown & goes_on
            credit = torch.where(is_unknown, values[:, t], earned)
            rewards[:, t] = torch.where(dies[:, t], credit, rewards[:, t])
            earned, is_unknown = earned * ~alive[:, t], is_unknown & ~alive[:, t]
        self._warn_if_most_are_out_of_reach(is_late, alive)
        return rewards

    def _warn_if_most_are_out_of_reach(self, is_late: Tensor, alive: Tensor) -> None:
        if (is_late & (alive.cumsum(1) == 0)).sum() > is_late.sum() / 2:
            message = (
                f"most of what `{self._context.group}` is paid after a death comes in a later "
                "batch than the death, so an on-policy learner cannot credit it"
            )
            fix = "give each env more steps in a batch: more frames, or fewer envs"
            keys = ("collector.frames_per_batch", "collector.num_envs")
            self._context.trace.warn(ENV_HABIT(message, *keys, help=fix).as_warning())
