"""Seeds, saves and restores the global random generators of Python, numpy and torch."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from shapewright.backend.collectives import rank


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(np.random.SeedSequence(seed).generate_state(1))
    torch.manual_seed(seed)


def derive_seed(*parts: int) -> int:
    """Returns a seed that is statistically independent of those derived from other `parts`."""
    return int(np.random.SeedSequence(parts).generate_state(1, np.uint64)[0])


def rank_seed(seed: int) -> int:
    """Returns `seed` on rank 0, and a distinct derived seed on each other rank."""
    return derive_seed(seed, 0, 0, rank()) if rank() else seed


def states() -> dict[str, Any]:
    """Returns the generators' states as plain data, for a checkpoint."""
    name, keys, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (name, np.asarray(keys).tolist(), *rest),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
    }


def restore(saved: Mapping[str, Any]) -> None:
    random.setstate(saved["python"])
    np.random.set_state(saved["numpy"])
    torch.set_rng_state(saved["torch"].clone())
    if saved["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(saved["cuda"].clone())


@contextmanager
def isolated(seed: int | None = None) -> Iterator[None]:
    """Restores the global random generators after the block. A `seed` seeds them for the block."""
    before = states()
    try:
        if seed is not None:
            seed_all(seed)
        yield
    finally:
        restore(before)
