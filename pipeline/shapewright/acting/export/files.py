"""Exports a policy to the bytes of an ONNX or torch.export file, and verifies its actions."""

import io
import json
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any

import torch
from torch import Tensor

from shapewright.acting.export.module import Signature
from shapewright.acting.export.noise import Noise
from shapewright.acting.export.verification import (
    Inputs,
    Runner,
    as_tuple,
    explaining,
    module_and_examples,
    verify,
)
from shapewright.acting.policy import RunPolicy
from shapewright.backend import randomness

METADATA = "shapewright"
"""The name of the JSON text among an ONNX file's metadata, or a `.pt2` file's extra files."""
_RANDOM_OPS = ("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")
_CPU = ["CPUExecutionProvider"]


def exported(
    policy: RunPolicy,
    group: str,
    suffix: str,
    *,
    sample: bool = False,
    metadata: Mapping[str, Any] | None = None,
) -> tuple[bytes, Signature]:
    """Exports a group's policy. Returns the `.onnx` or `.pt2` bytes, and its inputs and outputs."""
    module, examples = module_and_examples(policy, group, sample=sample)
    module.requires_grad_(False)
    # Cloned, because the trace would otherwise depend on the base tensor of a view.
    inputs = tuple(map(torch.clone, examples[0].inputs.values()))
    sizes = (tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs),)
    with explaining("cannot be traced"), _quietly(), torch.no_grad(), randomness.isolated(0):
        program = torch.export.export(module, inputs, dynamic_shapes=sizes)
        write = _as_onnx if suffix == ".onnx" else _as_pt2
        content, run = write(program, module.signature, json.dumps(metadata or {}))
        verify(module, examples, run)
    return content, module.signature


def _as_pt2(program: Any, signature: Signature, metadata: str) -> tuple[bytes, Runner]:
    for graph in program.graph_module.modules():
        if isinstance(graph, torch.fx.GraphModule):
            for node in graph.graph.nodes:
                node.meta.pop("stack_trace", None)  # it has the paths of local source files
    torch.export.save(program, file := io.BytesIO(), extra_files={METADATA: metadata})
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()

    def run(inputs: Inputs, noise: Sequence[Tensor]) -> Sequence[Tensor]:
        with Noise(noise):
            return as_tuple(loaded(*inputs.values()))

    return file.getvalue(), run


def _as_onnx(program: Any, signature: Signature, metadata: str) -> tuple[bytes, Runner]:
    import onnxruntime
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    names: dict[str, Any] = {
        "input_names": [*signature.inputs],
        "output_names": [*signature.outputs],
    }
    converted = torch.onnx.export(program, verbose=False, optimize=False, **names)
    assert converted is not None
    # Optimising drops unused noise, so the nodes are first listed in the order of the policy's.
    random = [node.outputs[0] for node in converted.model.graph if node.op_type in _RANDOM_OPS]
    converted.optimize()
    ClearMetadataAndDocStringPass()(converted.model)  # each node's stack trace has paths
    converted.model.metadata_props[METADATA] = metadata
    model = converted.model_proto
    content: bytes = model.SerializeToString()
    noise_names = _noise_as_inputs(model)
    if noise_names:  # the file itself must load too
        onnxruntime.InferenceSession(content, providers=_CPU)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=_CPU)

    def run(inputs: Inputs, noise: Sequence[Tensor]) -> Sequence[Tensor]:
        by_name = {value.name: tensor for value, tensor in zip(random, noise, strict=True)}
        tensors = inputs | {name: by_name[name] for name in noise_names}
        arrays = session.run(None, {name: tensor.numpy() for name, tensor in tensors.items()})
        return [torch.from_numpy(array) for array in arrays]

    return content, run


def _noise_as_inputs(model: Any) -> list[str]:
    """Turns an ONNX graph's random nodes into inputs, for fixed noise. Returns their names."""
    import onnx

    nodes = [node for node in model.graph.node if node.op_type in _RANDOM_OPS]
    for node in nodes:
        model.graph.node.remove(node)
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, None)
        )
    return [node.output[0] for node in nodes]


@contextmanager
def _quietly() -> Iterator[None]:
    """Silences the exporters, which log their internals and print whole graphs when they fail."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
