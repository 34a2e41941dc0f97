"""n-step returns, worked out when rows are read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from shapewright.learning.buffer.ring import Ring
from shapewright.shapes.batches import rewarded
from shapewright.shapes.keys import FLAGS, NEXT, STEPS, following, under

_FIRST_LOOK = 32
"""Steps that are searched at once for a dead agent's rewards. Each further look is twice as far."""


@dataclass(frozen=True)
class Window:
    """How far a row's `next` lies ahead, and how the rewards on the way are summed.

    An owner is the prefix of a reward: `archers.`, or nothing in a flat env.
    """

    steps: int
    gammas: Mapping[str, float]
    """By owner."""
    teams: Collection[str] = ()
    """The owners whose agents learn from one reward, so that a dead one's counts where it falls."""
    longest_wait: int = 0
    """If set, a window goes on until its mover is on turn again, after at most so many frames."""


def read_ahead(
    ring: Ring, frames: Tensor, agents: Tensor | None, ahead: Window
) -> dict[str, Tensor]:
    """Returns rows whose `next` lies some steps ahead, with the discounted sum of the rewards.

    A window stops at its episode's last held step. It also stops where one of its agents is
    truncated, since a row has one `next` and that agent must be bootstrapped from there. In a
    turn-based env only an agent's own turns are discounted. What an agent is paid after it has
    terminated is added to the window in which it does so.
    """
    length = ahead.steps + max(0, ahead.longest_wait - 1)
    owners = rewarded(ring.specs)
    if length == 1 and not ring.paid_late and not any(f"{o}acting" in ring.specs for o in owners):
        found = ring.read(frames, agents)  # there is nothing to sum
        for owner in owners:
            found[owner + STEPS] = torch.ones_like(found[following(f"{owner}reward")]).long()
        return found
    offsets = torch.arange(length, device=frames.device)
    places, inside = ring.around(frames, offsets)
    wanted = [following(o + name) for o in {"", *owners} for name in ("reward", "acting", *FLAGS)]
    window = _read(ring, places, agents, wanted)
    found = ring.read(frames, agents, [key for key in ring.specs if not under(key, NEXT)])

    def flag(owner: str, name: str) -> Tensor:
        """An agent's own, or else the shared one, along the axes of its reward."""
        rewards = window[following(f"{owner}reward")]
        own = window.get(following(owner + name), window.get(following(name)))
        return _like(torch.zeros_like(inside) if own is None else own.bool(), rewards)

    for owner in owners:
        is_cut = (flag(owner, "done") & ~flag(owner, "terminated")).flatten(2).any(2)
        inside &= ~_earlier(is_cut).bool()
        if ahead.longest_wait:
            mover = found[f"{owner}acting"][:, None] | (agents is not None)
            is_back = (window[following(f"{owner}acting")] & mover).reshape(*inside.shape, -1)
            inside &= ~_earlier(is_back.any(2) & (offsets >= ahead.steps - 1)).bool()
    last = places.gather(1, inside.sum(1, keepdim=True) - 1)[:, 0]
    found |= ring.read(last, agents, [key for key in ring.specs if under(key, NEXT)])

    for owner in owners:
        rewards, done = window[following(f"{owner}reward")], flag(owner, "done")
        done = done.all(2, keepdim=True).expand_as(done) if owner in ahead.teams else done
        counts = _like(inside, rewards) & ~_earlier(done).bool()
        acting = window.get(following(f"{owner}acting"))
        turns = counts if acting is None else counts & (_like(acting, rewards) | done)
        discounts = ahead.gammas[owner] ** _earlier(turns).to(rewards.dtype)
        total = (rewards * discounts * counts).sum(1)
        found[owner + STEPS] = turns.sum(1)
        for name in FLAGS:
            if (key := following(owner + name)) in window:
                found[key] = (flag(owner, name) & counts).any(1).view_as(found[key])
        if owner in ring.paid_late:
            lives = _like(found[f"{owner}mask"], total)
            lives = lives.any(1, keepdim=True) if owner in ahead.teams else lives
            dies = lives & (flag(owner, "terminated") & done & counts).any(1)
            if len(rows := dies.flatten(1).any(1).nonzero()[:, 0]):
                of = None if agents is None else agents[rows]
                late = _late_rewards(ring, frames[rows], of, counts[rows].sum(1), owner, ahead)
                delay = found[owner + STEPS][rows] - int(acting is not None)
                total[rows] += late * dies[rows] * ahead.gammas[owner] ** delay.clamp(min=0)
        found[following(f"{owner}reward")] = total
    return found


def _late_rewards(
    ring: Ring, frames: Tensor, agents: Tensor | None, start: Tensor, owner: str, ahead: Window
) -> Tensor:
    """Returns what agents are paid from `start` steps ahead until they return, discounted to there.

    In a turn-based env no time passes for the dead, as for those who wait.
    """
    reward, mask = following(f"{owner}reward"), f"{owner}mask"
    gamma = 1.0 if f"{owner}acting" in ring.specs else ahead.gammas[owner]
    total, is_away = torch.zeros_like(start, dtype=torch.float32), torch.ones_like(start).bool()
    first, stop = 1, _FIRST_LOOK
    while is_away.any():
        offsets = torch.arange(first, stop, device=frames.device)
        places, inside = ring.around(frames, offsets)
        steps = _read(ring, places, agents, [reward, mask])
        alive = _like(steps[mask], steps[reward])
        alive = alive.any(2, keepdim=True) if owner in ahead.teams else alive
        since = _like(offsets[None].expand_as(inside), steps[reward]) - start[:, None]
        is_over = (~_like(inside, steps[reward]) | alive) & (since >= 0)
        counts = is_away[:, None] & (since >= 0) & (is_over.cumsum(1) == 0)
        total += (steps[reward] * gamma ** since.clamp(min=0) * counts).sum(1)
        is_away &= ~is_over.any(1)
        first, stop = stop, 2 * stop
    return total


def _read(ring: Ring, places: Tensor, agents: Tensor | None, keys: list[str]) -> dict[str, Tensor]:
    """Returns those of the keys that are held, at `[row, step]` frames."""
    repeated = None if agents is None else agents.repeat_interleave(places.shape[1])
    flat = ring.read(places.flatten(), repeated, [key for key in keys if key in ring.specs])
    return {key: tensor.unflatten(0, places.shape) for key, tensor in flat.items()}


def _earlier(flags: Tensor) -> Tensor:
    """How many of a window's flags are set before each step."""
    return flags.cumsum(1) - flags.long()


def _like(flags: Tensor, rewards: Tensor) -> Tensor:
    """Flags have a prefix of the rewards' axes, and perhaps a last one of size 1."""
    return flags.reshape(*flags.shape, *[1] * (rewards.ndim - flags.ndim)).expand_as(rewards)
