"""Scores a policy on envs of its own."""

from collections.abc import Callable

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase

from shapewright.shapes.keys import NEXT

Act = Callable[[TensorDictBase], TensorDictBase]


@torch.no_grad()
def episode_returns(env: EnvBase, act: Act, episodes: int, max_steps: int) -> dict[str, Tensor]:
    """Each group's returns as `[episode, agent]`, with NaN for an agent that took no part.

    Every env plays its episode to the end, since taking the first to finish would favour short
    ones. An episode that reaches `max_steps` counts with what it has earned.
    """
    groups = [key[0] for key in env.action_keys]
    rounds: dict[str, list[Tensor]] = {group: [] for group in groups}
    for _ in range(0, episodes, env.batch_size[0]):
        now = env.reset()
        running = torch.ones(env.batch_size, dtype=torch.bool)
        sums = {g: torch.full(now[g].batch_size, torch.nan, dtype=torch.float64) for g in groups}
        for _ in range(max_steps):
            step, now = env.step_and_maybe_reset(act(now))
            for group, total in sums.items():
                counts = step.get((group, "mask")) & running[:, None]
                earned = total.nan_to_num() + step.get((NEXT, group, "reward"))[..., 0]
                sums[group] = torch.where(counts, earned, total)
            running &= ~step.get((NEXT, "done"))[:, 0]
            if not running.any():
                break
        for group, total in sums.items():
            rounds[group].append(total)
    return {group: torch.cat(each)[:episodes] for group, each in rounds.items()}
