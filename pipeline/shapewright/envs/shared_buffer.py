"""The memory that a run shares with its workers: the arrays of one step, as the Plan sizes them."""

import mmap
import os
import pickle
import tempfile
from math import prod
from typing import IO

import numpy as np

from shapewright.envs.vector_env import Arrays
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import NEXT, following, is_carried, is_info, under

STEP, RESET, SEEDED_RESET = b"s", b"r", b"S"
DONE, FAILED, WARNED = b".", b"!", b"?"
"""What is said over a worker's socket. A `message` begins with one of the last two."""
SIZE_BYTES = 8
_ALIGNMENT = 64


def message(kind: bytes, news: object) -> bytes:
    """Returns `news` as it is sent: its kind, its size and its pickle."""
    data = pickle.dumps(news)
    return kind + len(data).to_bytes(SIZE_BYTES) + data


def nameless_file() -> IO[bytes]:
    """It is gone with the last process that holds it, so there is nothing to clean up."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("shapewright"), "r+b")
    return tempfile.TemporaryFile()


class SharedStepBuffer:
    """One step's arrays in shared memory.

    `specs` are those of all envs, and `rows` the envs that this process looks after.
    """

    def __init__(self, specs: Specs, descriptor: int, rows: slice) -> None:
        envs = specs[following("done")].shape[:1]
        forms = {key: (spec.shape, str(spec.dtype)) for key, spec in specs.items()}
        forms |= {".chosen": (envs, "bool"), ".seeds": (envs, "uint64")}
        sizes = [prod(shape) * np.dtype(dtype).itemsize for shape, dtype in forms.values()]
        starts = np.cumsum([0, *(size + -size % _ALIGNMENT for size in sizes)]).tolist()
        os.ftruncate(descriptor, starts[-1])
        memory = mmap.mmap(descriptor, starts[-1])
        arrays: Arrays = {
            key: np.ndarray(shape, dtype, memory, start)[rows]
            for (key, (shape, dtype)), start in zip(forms.items(), starts, strict=False)
        }
        self.chosen, self.seeds = arrays[".chosen"], arrays[".seeds"]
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
