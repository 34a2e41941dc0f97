"""Replays a part of a graph on a GPU as a CUDA graph, which launches all its kernels at once."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx import GraphModule

from shapewright.backend.graphs.guards import Obstacle
from shapewright.backend.graphs.rehearsal import NotCompiledError


class CudaGraph:
    """A captured module. A CUDA graph has fixed addresses, so tensors are copied in and out."""

    def __init__(self, module: GraphModule, inputs: Sequence[Tensor], device: torch.device) -> None:
        # Inputs on the CPU move too. A schedule's value would otherwise be captured as a constant.
        self._inputs = [tensor.detach().to(device, copy=True) for tensor in inputs]
        before = [tensor._version for tensor in self._inputs]
        module(*self._inputs)  # libraries such as cuBLAS cannot start up during a capture
        self._written = [i for i, tensor in enumerate(self._inputs) if tensor._version > before[i]]
        self._graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        try:
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._outputs = module(*self._inputs)
        except RuntimeError as error:
            # torch leaves its stream and its generator set for a capture, where eager code fails.
            torch.cuda.set_stream(stream)
            generator = torch.cuda.default_generators[device.index]
            generator.graphsafe_set_state(generator.clone_state())
            reason = "CUDA cannot capture it, as happens if an operation waits for the GPU"
            raise NotCompiledError(Obstacle(reason)) from error

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        for fixed, tensor in zip(self._inputs, inputs, strict=True):
            fixed.copy_(tensor.pin_memory() if tensor.is_cpu else tensor, non_blocking=True)
        self._graph.replay()
        for index in self._written:
            inputs[index].copy_(self._inputs[index])
        return [output.clone() for output in self._outputs]
