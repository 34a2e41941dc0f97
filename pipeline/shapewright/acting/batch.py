"""The memory of one `[env, time]` batch, which steps are written into."""

from typing import Any, NamedTuple

import torch

from shapewright.backend.tensors import Values, dtype_name, quick_view, torch_dtype
from shapewright.backend.trace import Trace
from shapewright.shapes import Specs
from shapewright.shapes.keys import NEXT, under

_STAGE = "collector"


class _Column(NamedTuple):
    """One key of the batch, and the form of one step of it."""

    steps: Any
    shape: tuple[int, ...]
    dtype: Any


class BatchWriter:
    """Allocates a batch as the Plan has it, and takes only steps of exactly that form.

    A key that the Plan lacks, as a TorchRL transform may add, is allocated when it first comes.
    """

    def __init__(self, specs: Specs, trace: Trace, device: torch.device | None) -> None:
        self._trace, self._device = trace, device
        self._steps = next(iter(specs.values())).shape[1]
        self.tensors: dict[str, torch.Tensor] = {}
        self._columns: dict[str, dict[str, _Column]] = {"": {}, f"{NEXT}.": {}}
        for key, spec in specs.items():
            self._allocate(key, spec.shape, torch_dtype(spec.dtype))
        self._planned = {prefix: set(own) for prefix, own in self._columns.items()}

    def write(self, t: int, values: Values, prefix: str = "") -> None:
        """Writes step `t`'s values: those before it or, with the prefix `next.`, those after."""
        columns, planned = self._columns[prefix], self._planned[prefix]
        if not values.keys() >= planned:
            self._trace.refuse(_STAGE, prefix + min(planned - values.keys()))
        for name, value in values.items():
            if name not in columns:
                self._allocate(prefix + name, self._over_time(value), torch.as_tensor(value).dtype)
            steps, shape, dtype = columns[name]
            if name in planned and (value.shape != shape or value.dtype != dtype):
                self._trace.refuse(_STAGE, prefix + name, self._over_time(value), dtype_name(value))
            steps[:, t] = value

    def _allocate(self, key: str, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        self.tensors[key] = torch.zeros(shape, dtype=dtype, device=self._device)
        steps, prefix = quick_view(self.tensors[key]), f"{NEXT}." * under(key, NEXT)
        column = _Column(steps, (shape[0], *shape[2:]), steps.dtype)
        self._columns[prefix][key.removeprefix(prefix)] = column

    def _over_time(self, value: Any) -> tuple[int, ...]:
        return (*value.shape[:1], self._steps, *value.shape[1:])
