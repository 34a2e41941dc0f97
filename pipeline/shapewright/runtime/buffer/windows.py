"""n-step returns, worked out when rows are read."""

from collections.abc import Mapping

import torch
from torch import Tensor

from shapewright.runtime.buffer.ring import Ring
from shapewright.shapes.batches import rewarded
from shapewright.shapes.keys import FLAGS, NEXT, STEPS, following, under


def read_ahead(
    ring: Ring, frames: Tensor, agents: Tensor | None, steps: int, gammas: Mapping[str, float]
) -> dict[str, Tensor]:
    """Rows whose `next` lies up to `steps` steps ahead, with the discounted sum of the rewards.

    A window stops at its episode's last held step. It also stops where one of its agents is
    truncated, since a row has one `next` and that agent must be bootstrapped from there. In a
    turn-based env only an agent's own turns are discounted.

    `gammas` is by the prefix of each reward: `archers.`, or nothing in a flat env.
    """
    ahead, inside = ring.around(frames, torch.arange(steps, device=frames.device))
    owners = rewarded(ring.specs)
    wanted = [following(o + name) for o in {"", *owners} for name in ("reward", "acting", *FLAGS)]
    repeated = None if agents is None else agents.repeat_interleave(steps)
    flat = ring.read(ahead.flatten(), repeated, [key for key in wanted if key in ring.specs])
    window = {key: tensor.unflatten(0, ahead.shape) for key, tensor in flat.items()}

    def flag(owner: str, name: str) -> Tensor:
        """An agent's own, or else the shared one, along the axes of its reward."""
        rewards = window[following(f"{owner}reward")]
        own = window.get(following(owner + name), window.get(following(name)))
        return _like(torch.zeros_like(inside) if own is None else own.bool(), rewards)

    for owner in owners:
        is_cut = (flag(owner, "done") & ~flag(owner, "terminated")).flatten(2).any(2)
        inside &= ~_earlier(is_cut).bool()
    last = ahead.gather(1, inside.sum(1, keepdim=True) - 1)[:, 0]
    found = ring.read(frames, agents, [key for key in ring.specs if not under(key, NEXT)])
    found |= ring.read(last, agents, [key for key in ring.specs if under(key, NEXT)])

    for owner in owners:
        rewards, done = window[following(f"{owner}reward")], flag(owner, "done")
        counts = _like(inside, rewards) & ~_earlier(done).bool()
        acting = window.get(following(f"{owner}acting"))
        turns = counts if acting is None else counts & (_like(acting, rewards) | done)
        discounts = gammas[owner] ** _earlier(turns).to(rewards.dtype)
        found[following(f"{owner}reward")] = (rewards * discounts * counts).sum(1)
        found[owner + STEPS] = turns.sum(1)
        for name in FLAGS:
            if (key := following(owner + name)) in window:
                found[key] = (flag(owner, name) & counts).any(1).view_as(found[key])
    return found


def _earlier(flags: Tensor) -> Tensor:
    """How many of a window's flags are set before each step."""
    return flags.cumsum(1) - flags.long()


def _like(flags: Tensor, rewards: Tensor) -> Tensor:
    """Flags have a prefix of the rewards' axes, and perhaps a last one of size 1."""
    return flags.reshape(*flags.shape, *[1] * (rewards.ndim - flags.ndim)).expand_as(rewards)
