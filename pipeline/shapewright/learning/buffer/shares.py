"""Merges the buffer snapshots of a run's processes into one snapshot, and splits it again.

Each process holds the steps of its own envs. The merged buffer orders the envs by rank.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

Snapshot = Mapping[str, Any]
"""What `ShapeSafeBuffer.snapshot` returns."""


def merge(shares: Sequence[Snapshot]) -> Snapshot:
    """Merges the processes' buffer snapshots, in rank order, into one that holds all their envs."""
    rings = [share["steps"] for share in shares]
    envs, steps = rings[0]["sizes"]
    held, all_envs = len(rings[0]["successor"]) // envs, envs * len(rings)

    def merge(*parts: Any) -> Any:
        """Merges one snapshot field of all ranks: concatenates envs, or takes the maximum."""
        if not isinstance(parts[0], Tensor):
            return max(parts)
        if not held:
            return parts[0]
        return torch.cat([part.unflatten(0, (held, -1)) for part in parts], 1).flatten(0, 1)

    successors, episodes, free, last_id, slots = [], [], [], 0, 0
    for rank, ring in enumerate(rings):
        successor = ring["successor"]
        frames = successor // envs * all_envs + rank * envs + successor % envs
        successors.append(torch.where(successor < 0, successor - slots, frames))
        episodes.append(ring["episode"] + last_id)
        free += [slot + slots for slot in ring["free"]]
        last_id, slots = last_id + ring["counts"][2], slots + ring["counts"][3]
    whole = rings[0] | {
        "columns": tree_map(merge, *(ring["columns"] for ring in rings)),
        "side": {key: torch.cat([ring["side"][key] for ring in rings]) for key in rings[0]["side"]},
        "successor": merge(*successors),
        "episode": merge(*episodes),
        "sizes": [all_envs, steps],
        "counts": [*rings[0]["counts"][:2], last_id, slots],
        "free": free,
    }
    return {"steps": whole, "sampler": tree_map(merge, *(share["sampler"] for share in shares))}


def split(whole: Snapshot, rank: int, processes: int) -> Snapshot:
    """Returns the part of a merged buffer snapshot that holds the envs of `rank`."""
    if not (ring := whole["steps"]) or processes == 1:
        return whole
    all_envs, steps = ring["sizes"]
    held, envs = len(ring["successor"]) // all_envs, all_envs // processes

    def select(value: Any) -> Any:
        if not held or not isinstance(value, Tensor):
            return value
        return torch.unflatten(value, 0, (held, processes, -1))[:, rank].flatten(0, 1).clone()

    successor = select(ring["successor"])
    is_last = successor < 0
    slots = -1 - successor[is_last]
    successor = successor // all_envs * envs + successor % envs
    successor[is_last] = -1 - torch.arange(len(slots))
    share = ring | {
        "columns": tree_map(select, ring["columns"]),
        "side": {key: side[slots] for key, side in ring["side"].items()},
        "successor": successor,
        "episode": select(ring["episode"]),
        "sizes": [envs, steps],
        "counts": [*ring["counts"][:3], len(slots)],
        "free": [],
    }
    return {"steps": share, "sampler": tree_map(select, whole["sampler"])}
