"""Plays whole episodes, and scores them."""

from collections.abc import Callable, Iterator

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase

from shapewright.shapes.keys import NEXT

Act = Callable[[TensorDictBase], TensorDictBase]


@torch.no_grad()
def played(env: EnvBase, act: Act, max_steps: int) -> Iterator[tuple[TensorDictBase, Tensor]]:
    """One episode in each env: its steps, each with the envs whose episode it is part of.

    Every env plays to the end, since taking the first to finish would favour short episodes.
    """
    now = env.reset()
    running = torch.ones(env.batch_size, dtype=torch.bool)
    for _ in range(max_steps):
        step = env.step(act(now))
        yield step, running
        running = running & ~step.get((NEXT, "done"))[:, 0]
        if not running.any():
            return
        now = env.maybe_reset(env.step_mdp(step))


def episode_returns(env: EnvBase, act: Act, episodes: int, max_steps: int) -> dict[str, Tensor]:
    """Each group's returns as `[episode, agent]`, with NaN for an agent that took no part.

    An episode that reaches `max_steps` counts with what it has earned.
    """
    shapes = {key[0]: env.full_action_spec[key[0]].shape for key in env.action_keys}
    rounds: dict[str, list[Tensor]] = {group: [] for group in shapes}
    for _ in range(0, episodes, env.batch_size[0]):
        sums = {g: torch.full(shape, torch.nan, dtype=torch.float64) for g, shape in shapes.items()}
        for step, running in played(env, act, max_steps):
            for group, total in sums.items():
                counts = step.get((group, "mask")) & running[:, None]
                earned = total.nan_to_num() + step.get((NEXT, group, "reward"))[..., 0]
                sums[group] = torch.where(counts, earned, total)
        for group, total in sums.items():
            rounds[group].append(total)
    return {group: torch.cat(each)[:episodes] for group, each in rounds.items()}
