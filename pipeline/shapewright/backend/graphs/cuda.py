"""Replays a part of a graph on a GPU as a CUDA graph, which launches all its kernels at once."""

import warnings
from collections.abc import Sequence
from math import inf

import torch
from torch import Tensor
from torch.fx import GraphModule

from shapewright.backend.graphs.rehearsal import Effects


class CudaGraph:
    """A captured module. A CUDA graph has fixed addresses, so tensors are copied in and out."""

    def __init__(self, module: GraphModule, inputs: Sequence[Tensor], device: torch.device) -> None:
        # Inputs on the CPU move too. A schedule's value would otherwise be captured as a constant.
        self._inputs = [tensor.detach().to(device, copy=True) for tensor in inputs]
        self._written = _warm_up(module, self._inputs)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
            self._outputs = module(*self._inputs)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        for fixed, tensor in zip(self._inputs, inputs, strict=True):
            fixed.copy_(tensor.pin_memory() if tensor.is_cpu else tensor, non_blocking=True)
        self._graph.replay()
        for index in self._written:
            inputs[index].copy_(self._inputs[index])
        return [output.clone() for output in self._outputs]


def _warm_up(module: GraphModule, inputs: Sequence[Tensor]) -> list[int]:
    """Runs the module once before CUDA records it. Returns the indices of inputs that it mutates.

    Libraries such as cuBLAS cannot start up during a capture. An operation that waits for the GPU
    raises here, because a capture that it ended would leave CUDA unusable for eager code too.
    """
    effects, mode = Effects(inf), torch.cuda.get_sync_debug_mode()
    try:
        with warnings.catch_warnings(action="ignore"):  # torch calls the mode a prototype
            torch.cuda.set_sync_debug_mode("error")
        with effects:
            module(*inputs)
    finally:
        torch.cuda.set_sync_debug_mode(mode)
    # The operators' schemas declare every write, whereas a kernel may leave `_version` unchanged.
    return [index for index, tensor in enumerate(inputs) if effects.has_written(tensor)]
