"""Traces a function into an FX graph, and cuts out the parts that a backend can compile.

Sampling and `in_python` calls stay outside those parts. So a compiled run draws the same random
numbers as an eager one, and processes can communicate in the middle of a graph.
"""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.split_module import split_module

from shapewright.backend.graphs.calls import CALL, Call, in_python, tracing
from shapewright.backend.graphs.guards import Obstacle
from shapewright.backend.graphs.rehearsal import Effects, Function, NotCompiledError

aten = torch.ops.aten
Backend = Callable[[GraphModule, Sequence[Tensor]], Callable[..., Sequence[Tensor]]]
"""Takes a part of a graph and example inputs. Returns a faster function of the same tensors."""
_EMPTY = (aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default)
_NOISE_LIKE = (aten.rand_like.default, aten.randn_like.default)
_AS_METHOD = (aten.exponential_.default, aten.normal_.default, aten.uniform_.default)
_AS_FUNCTION = (*_NOISE_LIKE, aten.empty_strided.default, aten._foreach_lerp_.Scalar)
_TENSOR_OVERLOADS = {
    op.overloadpacket: op
    for op in (
        *(aten.add.Tensor, aten.sub.Tensor, aten.rsub.Tensor, aten.mul.Tensor, aten.div.Tensor),
        *(aten.gt.Tensor, aten.ge.Tensor, aten.lt.Tensor, aten.le.Tensor),
        *(aten.pow.Tensor_Tensor, aten.clamp.Tensor),
    )
}
"""For each operator, the variant that takes a tensor in place of a float such as the discount.

With it, a compiled graph can be reused when the float changes. The variants are listed here because
torch reads tensors when it looks for one, which would abort the capture of a CUDA graph."""
_FEWEST_OPERATIONS = 8
"""A shorter part of a graph is not worth compiling, and runs operation by operation."""


class Graph:
    """A traced function. It reads and updates the same weights and buffers as the function does.

    Its parts are compiled by `backend` when it is first called.
    """

    def __init__(
        self, function: Function, inputs: Mapping[str, Tensor], effects: Effects, backend: Backend
    ) -> None:
        self._outputs: dict[str, str | None] = {}
        """The outputs' names. For one that is an unchanged input, the value is the input's name."""

        def flat(*tensors: Tensor) -> list[Tensor]:
            names = dict(zip(map(id, tensors), inputs, strict=True))
            outputs = function(dict(zip(inputs, tensors, strict=True)))
            self._outputs = {name: names.get(id(tensor)) for name, tensor in outputs.items()}
            return [tensor for tensor in outputs.values() if id(tensor) not in names]

        copies = [t.clone(memory_format=torch.contiguous_format) for t in inputs.values()]
        with effects.undone() as calls:
            with tracing(), effects:
                module = make_fx(flat)(*copies)
            effects.refuse_captures(calls, copies)
            if effects.leaves_gradient():
                raise NotCompiledError(Obstacle("it leaves a gradient for another optimiser"))
        _simplify(module)
        placeholders = module.graph.find_nodes(op="placeholder")
        self._input_names = [name for name, n in zip(inputs, placeholders, strict=True) if n.users]
        for node in placeholders:
            if not node.users:
                module.graph.erase_node(node)
        _sample_first(module)
        parts = _number_parts(module)
        sizes = Counter(parts[node] for node in parts if _computes(node))
        compiled = {number for number, size in sizes.items() if size >= _FEWEST_OPERATIONS}
        self.is_short = not compiled
        """True if every part is too short to compile, so that the graph gains nothing."""
        self._state = _lift_constants(module, parts, compiled, calls)
        self.tensors = [value for value in self._state if isinstance(value, Tensor)]
        """The weights and other tensors that it reads. It is compiled for their layouts."""
        _use_bindings(node for node in parts if parts[node] not in compiled)
        self._module = split_module(module, module, parts.__getitem__, keep_original_order=True)
        for number in set(parts.values()):
            part = getattr(self._module, name := f"submod_{number}")
            # An instance attribute hides the submodule, and is much faster to look up and to call.
            vars(self._module)[name] = _Part(part, backend) if number in compiled else part.forward

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Tensor]:
        tensors = [_as_contiguous(inputs[name]) for name in self._input_names]
        with torch.set_grad_enabled(False):
            computed = iter(self._module.forward(*self._state, *tensors))
        return {name: inputs[key] if key else next(computed) for name, key in self._outputs.items()}


class _Part:
    """A run of a graph's operations, which is compiled for the inputs of its first call."""

    def __init__(self, module: Any, backend: Backend) -> None:
        self._module, self._backend = module, backend
        self._compiled: Callable[..., Sequence[Tensor]] | None = None
        output = module.graph.output_node()
        self._is_single = isinstance(output.args[0], Node)
        output.args = (tuple(output.all_input_nodes),)
        module.recompile()

    def __call__(self, *tensors: Tensor) -> Any:
        self._compiled = self._compiled or self._backend(self._module, tensors)
        outputs = self._compiled(*tensors)
        return outputs[0] if self._is_single else outputs


def _as_contiguous(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value.contiguous()
    return torch.from_numpy(np.asarray(value, order="C"))


def _simplify(module: GraphModule) -> None:
    """Removes the operations that do nothing without autograd, and those that nothing uses."""
    for node in list(module.graph.nodes):
        if node.target in (aten.detach.default, aten.alias.default, aten._pin_memory.default):
            node.replace_all_uses_with(node.args[0])
            module.graph.erase_node(node)
        elif node.target in (aten.view.default, aten._unsafe_view.default):
            # At a replay, the stride of an axis of size 1 may make a convolution change its layout.
            node.target = aten.reshape.default
    module.graph.eliminate_dead_code(lambda node: node.is_impure() or _is_random(node))


def _sample_first(module: GraphModule) -> None:
    """Moves the draws of plain noise to the graph's start, in order, so that they split no part."""
    graph = module.graph
    start = next(node for node in graph.nodes if node.op != "placeholder")
    for node in [node for node in graph.nodes if _is_random(node)]:
        if sources := node.all_input_nodes:
            is_fill = sources[0].target in _EMPTY and len(sources[0].users) == 1
            if sources[1:] or not (is_fill or node.target in _NOISE_LIKE):
                return  # it depends on computed values, and later draws must stay after it
            like = sources[0].meta["val"]
            options = {"dtype": like.dtype, "device": like.device}
            with graph.inserting_before(start):
                layout = (list(like.shape), list(like.stride()))
                blank = graph.call_function(aten.empty_strided.default, layout, options)
            blank.meta["is_noise"] = True
            node.replace_input_with(sources[0], blank)
            if is_fill:
                start = start.next if start is sources[0] else start
                graph.erase_node(sources[0])
        if node is start:
            start = start.next
        else:
            start.prepend(node)


def _number_parts(module: GraphModule) -> dict[Node, int]:
    """Numbers the runs of consecutive operations that can be compiled, and the runs between."""
    operations = [node for node in module.graph.nodes if node.op == "call_function"]
    runs = groupby(operations, _stays_in_python)
    return {node: number for number, (_, nodes) in enumerate(runs) for node in nodes}


def _lift_constants(
    module: GraphModule, parts: dict[Node, int], compiled: set[int], calls: Sequence[Call]
) -> list[Any]:
    """Turns weights, floats and `in_python`'s functions into a graph's inputs, and returns them.

    The compiled code then depends on neither the seed nor coefficients such as the discount.
    """
    graph, first = module.graph, next(iter(module.graph.nodes))
    inputs: dict[int, tuple[Any, Node]] = {}

    def as_input(value: Any) -> Node:
        if id(value) not in inputs:
            with graph.inserting_before(first):
                inputs[id(value)] = value, graph.placeholder(f"state_{len(inputs)}")
            inputs[id(value)][1].meta["val"] = value
        return inputs[id(value)][1]

    for node in [node for node in parts if node.target is CALL]:
        index, tensors = cast(tuple[int, list[Node]], node.args)
        node.target, node.args = in_python, (as_input(calls[index][0]), *tensors)

    constants = graph.find_nodes(op="get_attr")
    for node in constants:
        node.replace_all_uses_with(as_input(getattr(module, node.target)))
    scaled = [node for node in parts if parts[node] in compiled and _has_float_arguments(node)]
    floats = torch.tensor([value for node in scaled for value in node.args if type(value) is float])
    indices = iter(range(len(floats)))
    for node in scaled:
        for position in [i for i, value in enumerate(node.args) if type(value) is float]:
            with graph.inserting_before(node):
                scalar = graph.call_function(aten.select.int, (as_input(floats), 0, next(indices)))
            node.update_arg(position, scalar)
            parts[scalar] = parts[node]
        node.target = _TENSOR_OVERLOADS[node.target.overloadpacket]  # type: ignore[union-attr]
    for node in constants:
        graph.erase_node(node)
    return [value for value, _ in inputs.values()]


def _use_bindings(nodes: Iterable[Node]) -> None:
    """Makes operations that stay in Python call torch's bindings, which are the faster way in."""
    for node in nodes:
        if node.target in _AS_METHOD:
            node.op, node.target = "call_method", node.target.overloadpacket.__name__
        elif node.target in _AS_FUNCTION:
            node.target = getattr(torch, node.target.overloadpacket.__name__)


def _has_float_arguments(node: Node) -> bool:
    """Returns whether an operation has Python floats that float32 tensors can replace."""
    operation = getattr(node.target, "overloadpacket", None)
    has_alpha = len(node.args) > 2 and operation is not aten.clamp
    if operation not in _TENSOR_OVERLOADS or node.kwargs or has_alpha:
        return False
    numbers = [type(value) for value in node.args if isinstance(value, int | float)]
    is_float32 = all(source.meta["val"].dtype == torch.float32 for source in node.all_input_nodes)
    is_power = node.target is aten.pow.Tensor_Scalar  # a constant exponent is much faster
    return set(numbers) == {float} and is_float32 and not is_power


def _is_random(node: Node) -> bool:
    is_seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_seeded and "attention" not in str(node.target)  # it samples only with dropout


def _stays_in_python(node: Node) -> bool:
    if node.target is operator.getitem:
        return _stays_in_python(node.all_input_nodes[0])
    is_foreign = getattr(node.target, "namespace", "") != "aten"
    return is_foreign or _is_random(node) or "is_noise" in node.meta


def _computes(node: Node) -> bool:
    return not (_stays_in_python(node) or getattr(node.target, "is_view", False))
