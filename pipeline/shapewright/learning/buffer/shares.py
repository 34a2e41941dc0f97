"""Joins the processes' snapshots of a buffer into that of one buffer, and splits one again.

Each process holds the steps of its own envs, which lie side by side in the order of the ranks.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

Snapshot = Mapping[str, Any]
"""What `ShapeSafeBuffer.snapshot` returns."""


def joined(shares: Sequence[Snapshot]) -> Snapshot:
    """Returns what one buffer would hold of all the envs."""
    rings = [share["steps"] for share in shares]
    envs, steps = rings[0]["sizes"]
    held, all_envs = len(rings[0]["successor"]) // envs, envs * len(rings)

    def side_by_side(tensors: Sequence[Tensor]) -> Tensor:
        if not held:
            return tensors[0]
        return torch.cat([each.unflatten(0, (held, -1)) for each in tensors], 1).flatten(0, 1)

    successors, episodes, free, numbers, slots = [], [], [], 0, 0
    for place, ring in enumerate(rings):
        own = ring["successor"]
        frames = own // envs * all_envs + place * envs + own % envs
        successors.append(torch.where(own < 0, own - slots, frames))
        episodes.append(ring["episode"] + numbers)
        free += [slot + slots for slot in ring["free"]]
        numbers, slots = numbers + ring["counts"][2], slots + ring["counts"][3]
    whole = rings[0] | {
        "columns": _merged([ring["columns"] for ring in rings], side_by_side),
        "side": _merged([ring["side"] for ring in rings], torch.cat),
        "successor": side_by_side(successors),
        "episode": side_by_side(episodes),
        "sizes": [all_envs, steps],
        "counts": [*rings[0]["counts"][:2], numbers, slots],
        "free": free,
    }
    return {"steps": whole, "sampler": _merged([each["sampler"] for each in shares], side_by_side)}


def share_of(whole: Snapshot, rank: int, processes: int) -> Snapshot:
    """Returns one process's part. Where no steps are saved, each process has all there is."""
    if not (ring := whole["steps"]) or processes == 1:
        return whole
    all_envs, steps = ring["sizes"]
    held, envs = len(ring["successor"]) // all_envs, all_envs // processes

    def own(tensors: Sequence[Tensor]) -> Tensor:
        rows: Tensor = tensors[0]
        if not held:
            return rows
        return torch.unflatten(rows, 0, (held, processes, -1))[:, rank].flatten(0, 1).clone()

    successor = own([ring["successor"]])
    is_last = successor < 0
    slots = -1 - successor[is_last]
    successor = successor // all_envs * envs + successor % envs
    successor[is_last] = -1 - torch.arange(len(slots))
    share = ring | {
        "columns": _merged([ring["columns"]], own),
        "side": {key: side[slots] for key, side in ring["side"].items()},
        "successor": successor,
        "episode": own([ring["episode"]]),
        "sizes": [envs, steps],
        "counts": [*ring["counts"][:3], len(slots)],
        "free": [],
    }
    return {"steps": share, "sampler": _merged([whole["sampler"]], own)}


def _merged(parts: Sequence[Any], join: Any) -> Any:
    """Returns like dicts as one, with their tensors joined and the greatest of their numbers."""
    if isinstance(parts[0], Mapping):
        return {key: _merged([part[key] for part in parts], join) for key in parts[0]}
    return join(parts) if isinstance(parts[0], Tensor) else max(parts)
