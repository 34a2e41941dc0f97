"""Allocates one `[env, time]` batch, and writes steps into it."""

import weakref
from typing import Any, NamedTuple

import numpy as np
import torch

from shapewright.backend.tensors import Values, dtype_name, quick_view, torch_dtype
from shapewright.backend.trace import Trace
from shapewright.shapes import Specs
from shapewright.shapes.keys import NEXT, under


class _Column(NamedTuple):
    """A `[time, env]` view of one key of the batch, and the shape and dtype of one step of it."""

    memory: Any
    shape: tuple[int, ...]
    dtype: Any


class BatchMemory:
    """Allocates a batch's CPU tensors, reusing the memory of a batch that is no longer referenced.

    Fresh memory is slow to write, because the system clears each page first.
    """

    def __init__(self, specs: Specs) -> None:
        self.specs = specs
        self._spare: dict[str, np.ndarray] = {}

    def empty(self, key: str) -> torch.Tensor:
        spec, memory = self.specs[key], self._spare.pop(key, None)
        memory = np.empty(spec.shape, spec.dtype) if memory is None else memory
        loan = memory.view()  # it lives as long as the tensor's storage does
        weakref.finalize(loan, self._spare.__setitem__, key, memory)
        return torch.from_numpy(loan)


class BatchWriter:
    """Allocates a batch from the Plan's specs, and refuses a step of another shape or dtype.

    A TorchRL transform may add a key that the Plan lacks. It is allocated when it first appears.
    """

    def __init__(
        self, memory: BatchMemory, steps: int, trace: Trace, device: torch.device | None
    ) -> None:
        self.steps, self._trace, self._device = steps, trace, device
        self.tensors: dict[str, torch.Tensor] = {}
        self._columns: dict[str, dict[str, _Column]] = {"": {}, f"{NEXT}.": {}}
        for key, spec in memory.specs.items():
            if device is None:
                self._add(key, memory.empty(key))  # the steps overwrite all of it
            else:
                self._add(
                    key, torch.zeros(spec.shape, dtype=torch_dtype(spec.dtype), device=device)
                )
        self._planned = {prefix: set(columns) for prefix, columns in self._columns.items()}

    def write(self, t: int, values: Values, prefix: str = "") -> None:
        """Writes the values before step `t` or, with the prefix `next.`, the values after it."""
        columns, planned = self._columns[prefix], self._planned[prefix]
        if not values.keys() >= planned:
            self._trace.refuse("collector", prefix + min(planned - values.keys()))
        for name, value in values.items():
            if name not in columns:
                size, kind = self._over_time(value), torch.as_tensor(value).dtype
                self._add(prefix + name, torch.zeros(size, dtype=kind, device=self._device))
            memory, shape, dtype = columns[name]
            value = value if type(value) is np.ndarray else quick_view(value)
            if (value.shape != shape or value.dtype != dtype) and name in planned:
                key = prefix + name
                self._trace.refuse("collector", key, self._over_time(value), dtype_name(value))
            memory[t] = value

    def _add(self, key: str, tensor: torch.Tensor) -> None:
        self.tensors[key], shape = tensor, tuple(tensor.shape)
        memory, prefix = quick_view(tensor), f"{NEXT}." if under(key, NEXT) else ""
        column = _Column(memory.swapaxes(0, 1), (shape[0], *shape[2:]), memory.dtype)
        self._columns[prefix][key.removeprefix(prefix)] = column

    def _over_time(self, value: Any) -> tuple[int, ...]:
        return (*value.shape[:1], self.steps, *value.shape[1:])
