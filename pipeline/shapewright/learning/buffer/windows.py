"""Computes n-step returns when rows are read."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from shapewright.learning.buffer.ring import Ring
from shapewright.shapes.batches import rewarded
from shapewright.shapes.keys import FLAGS, NEXT, STEPS, following, under

_FIRST_SEARCH = 32
"""How many steps ahead are first read for rewards paid after a death. Each further read doubles."""


class Window(NamedTuple):
    """The settings of n-step returns: `steps` is n, and `gammas` has each group's discount.

    Groups are named by their key prefix, such as `archers.`, or "" if the env has no groups.
    """

    steps: int
    gammas: Mapping[str, float]
    teams: Collection[str] = ()
    """The groups that learn from their summed reward, so an n-step sum runs until all are done."""
    longest_wait: int = 0
    """In a turn-based env, the most steps to look ahead for an agent's next turn. 0 is off."""


def read_ahead(
    ring: Ring, frames: Tensor, agents: Tensor | None, window: Window
) -> dict[str, Tensor]:
    """Reads n-step transitions: `next` is up to n steps ahead, with the discounted reward sum.

    A sum stops at the last stored step of its episode. It also stops where any of its agents is
    truncated, because a transition has one `next` and that agent must bootstrap from there. In a
    turn-based env, only an agent's own turns are discounted. Rewards that an agent receives after
    it has terminated are added to the transition in which it terminates.
    """
    length = window.steps + max(0, window.longest_wait - 1)
    prefixes = rewarded(ring.specs)
    has_turns = any(f"{prefix}acting" in ring.specs for prefix in prefixes)
    if length == 1 and not ring.rewarded_dead and not has_turns:
        batch = ring.read(frames, agents)  # there is nothing to sum
        for prefix in prefixes:
            batch[prefix + STEPS] = torch.ones_like(batch[following(f"{prefix}reward")]).long()
        return batch
    offsets = torch.arange(length, device=frames.device)
    indices, inside = ring.neighbours(frames, offsets)
    keys = [following(p + name) for p in {"", *prefixes} for name in ("reward", "acting", *FLAGS)]
    steps = _read(ring, indices, agents, keys)
    batch = ring.read(frames, agents, [key for key in ring.specs if not under(key, NEXT)])

    def flag(prefix: str, name: str) -> Tensor:
        rewards = steps[following(f"{prefix}reward")]
        flags = steps.get(following(prefix + name), steps.get(following(name)))
        return _broadcast(torch.zeros_like(inside) if flags is None else flags.bool(), rewards)

    for prefix in prefixes:
        is_cut = (flag(prefix, "done") & ~flag(prefix, "terminated")).flatten(2).any(2)
        inside &= ~_count_before(is_cut).bool()
        if window.longest_wait:
            mover = batch[f"{prefix}acting"][:, None] | (agents is not None)
            is_back = (steps[following(f"{prefix}acting")] & mover).reshape(*inside.shape, -1)
            inside &= ~_count_before(is_back.any(2) & (offsets >= window.steps - 1)).bool()
    last = indices.gather(1, inside.sum(1, keepdim=True) - 1)[:, 0]
    batch |= ring.read(last, agents, [key for key in ring.specs if under(key, NEXT)])

    for prefix in prefixes:
        rewards, done = steps[following(f"{prefix}reward")], flag(prefix, "done")
        done = done.all(2, keepdim=True).expand_as(done) if prefix in window.teams else done
        counted = _broadcast(inside, rewards) & ~_count_before(done).bool()
        acting = steps.get(following(f"{prefix}acting"))
        turns = counted if acting is None else counted & (_broadcast(acting, rewards) | done)
        discounts = window.gammas[prefix] ** _count_before(turns).to(rewards.dtype)
        total = (rewards * discounts * counted).sum(1)
        batch[prefix + STEPS] = turns.sum(1)
        for name in FLAGS:
            if (key := following(prefix + name)) in steps:
                batch[key] = (flag(prefix, name) & counted).any(1).view_as(batch[key])
        if prefix in ring.rewarded_dead:
            alive = _broadcast(batch[f"{prefix}mask"], total)
            alive = alive.any(1, keepdim=True) if prefix in window.teams else alive
            dies = alive & (flag(prefix, "terminated") & done & counted).any(1)
            if len(rows := dies.flatten(1).any(1).nonzero()[:, 0]):
                row_agents = None if agents is None else agents[rows]
                start = counted[rows].sum(1)
                late = _late_rewards(ring, frames[rows], row_agents, start, prefix, window)
                delay = batch[prefix + STEPS][rows] - int(acting is not None)
                total[rows] += late * dies[rows] * window.gammas[prefix] ** delay.clamp(min=0)
        batch[following(f"{prefix}reward")] = total
    return batch


def _late_rewards(
    ring: Ring, frames: Tensor, agents: Tensor | None, start: Tensor, prefix: str, window: Window
) -> Tensor:
    """Sums the rewards paid to dead agents, from `start` steps after `frames` until they respawn.

    The sum is discounted to `start`, except in a turn-based env, where a dead agent has no turns.
    """
    reward, mask = following(f"{prefix}reward"), f"{prefix}mask"
    gamma = 1.0 if f"{prefix}acting" in ring.specs else window.gammas[prefix]
    total, is_dead = torch.zeros_like(start, dtype=torch.float32), torch.ones_like(start).bool()
    first, stop = 1, _FIRST_SEARCH
    while is_dead.any():
        offsets = torch.arange(first, stop, device=frames.device)
        indices, inside = ring.neighbours(frames, offsets)
        steps = _read(ring, indices, agents, [reward, mask])
        alive = _broadcast(steps[mask], steps[reward])
        alive = alive.any(2, keepdim=True) if prefix in window.teams else alive
        since = _broadcast(offsets[None].expand_as(inside), steps[reward]) - start[:, None]
        is_over = (~_broadcast(inside, steps[reward]) | alive) & (since >= 0)
        counted = is_dead[:, None] & (since >= 0) & (is_over.cumsum(1) == 0)
        total += (steps[reward] * gamma ** since.clamp(min=0) * counted).sum(1)
        is_dead &= ~is_over.any(1)
        first, stop = stop, 2 * stop
    return total


def _read(ring: Ring, frames: Tensor, agents: Tensor | None, keys: list[str]) -> dict[str, Tensor]:
    repeated = None if agents is None else agents.repeat_interleave(frames.shape[1])
    flat = ring.read(frames.flatten(), repeated, [key for key in keys if key in ring.specs])
    return {key: tensor.unflatten(0, frames.shape) for key, tensor in flat.items()}


def _count_before(flags: Tensor) -> Tensor:
    return flags.cumsum(1) - flags.long()


def _broadcast(flags: Tensor, rewards: Tensor) -> Tensor:
    return flags.reshape(*flags.shape, *[1] * (rewards.ndim - flags.ndim)).expand_as(rewards)
