"""Allocates the buffer's tensors in memory, on a GPU, or in memory-mapped files."""

import os
import tempfile
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from shapewright.backend.tensors import torch_dtype
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import MACHINE_LACKS
from shapewright.diagnostics.wording import in_bytes
from shapewright.shapes import DTYPES, DType


class Allocator(NamedTuple):
    """Allocates zeroed tensors on `device` or, given a `folder`, as memory-mapped files there."""

    device: torch.device
    folder: Path | None = None

    def zeros(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        if self.folder:
            return _mapped(self.folder, prod(shape), dtype).view(shape)
        if self.device.type == "cpu":
            return torch.from_numpy(np.zeros(shape, dtype))  # takes no memory until it is written
        try:
            return torch.zeros(shape, dtype=torch_dtype(dtype), device=self.device)
        except torch.OutOfMemoryError:
            free, total = map(in_bytes, torch.cuda.mem_get_info(self.device))
            size = in_bytes(prod(shape) * DTYPES[dtype].bytes)
            message = f"the buffer needs {size} more, but `{self.device}` has {free} of {total}"
            fix = "lower `buffer.capacity`, or use `buffer.storage: disk`"
            raise Fault(MACHINE_LACKS(message, "buffer.capacity", "device", help=fix)) from None


def _mapped(folder: Path, count: int, dtype: DType) -> Tensor:
    """Maps a temporary file. The file is unlinked at once, so even a killed run leaves nothing."""
    size = count * DTYPES[dtype].bytes
    try:
        with tempfile.NamedTemporaryFile(dir=folder) as file:
            # Reserve the space now: a full disk would later kill the process with no message.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            return torch.from_file(file.name, shared=True, size=count, dtype=torch_dtype(dtype))
    except OSError as error:
        message = f"the buffer cannot put {in_bytes(size)} in `{folder}`: {error.strerror}"
        raise Fault(MACHINE_LACKS(message, "buffer.capacity", "buffer.storage")) from None
