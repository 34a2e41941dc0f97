"""The shared memory and the one-byte signals through which a run talks to its env workers."""

import mmap
import os
from math import prod

import numpy as np

from shapewright.envs.vector_env import Arrays
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import NEXT, following, is_carried, is_info, under

STEP, RESET, SEEDED_RESET = b"s", b"r", b"S"
"""The commands that a worker receives."""
DONE, MESSAGE = b".", b"!"
"""A worker's replies. `MESSAGE` is followed by a pickled warning or `WorkerFailure`."""
_ALIGNMENT = 64


class SharedStepBuffer:
    """One step's arrays in shared memory. `specs` cover all envs, and `rows` selects a subset."""

    def __init__(self, specs: Specs, descriptor: int, rows: slice) -> None:
        envs = specs[following("done")].shape[:1]
        layout = {key: (spec.shape, str(spec.dtype)) for key, spec in specs.items()}
        layout |= {".reset_mask": (envs, "bool"), ".seeds": (envs, "uint64")}
        sizes = [prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout.values()]
        starts = np.cumsum([0, *(size + -size % _ALIGNMENT for size in sizes)]).tolist()
        os.ftruncate(descriptor, starts[-1])
        memory = mmap.mmap(descriptor, starts[-1])
        arrays: Arrays = {
            key: np.ndarray(shape, dtype, memory, start)[rows]
            for (key, (shape, dtype)), start in zip(layout.items(), starts, strict=False)
        }
        self.reset_mask, self.seeds = arrays[".reset_mask"], arrays[".seeds"]
        self.actions = {group: arrays[f"{group}.action"] for group in agent_axes(specs)}
        self.after_step = {
            key.removeprefix(f"{NEXT}."): arrays[key]
            for key in specs
            if is_carried(key) or under(key, NEXT)
        }
        rewards = {f"{group}.reward" for group in self.actions}
        self.after_reset = {
            key: array
            for key, array in self.after_step.items()
            if not (key in rewards or is_info(key))
        }
