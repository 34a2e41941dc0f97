"""Runs a function without lasting effects, to trace it or to compare it with its graph."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from shapewright.backend import randomness
from shapewright.backend.graphs.calls import CALL, Call, skipping_python_calls
from shapewright.backend.graphs.guards import Obstacle, line_of
from shapewright.backend.graphs.interception import READS_VALUE

Function = Callable[[Any], dict[str, Tensor]]
_RELATIVE, _ABSOLUTE = 3e-3, 1e-5
"""How far a graph's results may be from eager's. Rounding can switch a ReLU or a clip in a row."""


class NotCompiledError(Exception):
    """Raised when a function cannot be traced or compiled. It then runs eagerly."""

    def __init__(self, obstacle: Obstacle) -> None:
        self.obstacle = obstacle


class Effects(TorchDispatchMode):
    """Learns which tensors a function changes while it is traced, and undoes those changes.

    It also stops the trace at an operation that a graph cannot hold.
    """

    def __init__(self, most_operations: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._budget = most_operations
        self._new_storages: dict[int, bool] = {}
        """The storages that the call has made, and whether each holds the same at every call."""
        self._passed_on: set[int] = set()
        """The storages that were given to `in_python`, as an optimiser's gradients are."""
        self._written: dict[Any, tuple[Tensor, Tensor]] = {}
        """The tensors that existed before the call and that it changes, and their saved values."""
        self.gradients: dict[Tensor, Tensor | None] = {}
        """The weights that the call may differentiate, and the `grad` that each had before it."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        sources = [*map(_storage, _tensors([*args, *kwargs.values()]))]
        is_random = torch.Tag.nondeterministic_seeded in op.tags or op is CALL
        is_constant = all(map(self._new_storages.get, sources)) and not is_random
        self._require_traceable(op, args, is_constant=is_constant)
        for position, argument in enumerate(op._schema.arguments):
            value = args[position] if position < len(args) else kwargs.get(argument.name)
            # Batch norm does not declare that it changes its running statistics.
            is_written = argument.is_write or argument.name.startswith("running_")
            for tensor in _tensors(value):
                self._note(tensor, is_written=is_written and op is not CALL)
        self._passed_on.update(sources if op is CALL else ())
        result = op(*args, **kwargs)
        if op is torch.ops.aten.lift_fresh.default:  # as `torch.tensor([1, 2])` makes
            self._new_storages[_storage(result)] = True
        elif not any(returned.alias_info for returned in op._schema.returns):
            self._new_storages |= dict.fromkeys(map(_storage, _tensors(result)), is_constant)
        if op._schema.is_mutable and not is_constant:
            self._new_storages |= dict.fromkeys(filter(self._new_storages.get, sources), False)
        return result

    @contextmanager
    def undone(self) -> Iterator[list[Call]]:
        """Restores tensors, gradients and random generators after the block. Skips `in_python`."""
        self._written = {k: (t, t.detach().clone()) for k, (t, _) in self._written.items()}
        self.gradients = {weight: weight.grad for weight in self.gradients}
        try:
            with randomness.isolated(), skipping_python_calls() as calls:
                yield calls
        finally:
            for tensor, saved in reversed(self._written.values()):
                tensor.data.copy_(saved)
            for weight, gradient in self.gradients.items():
                weight.grad = gradient

    def rehearse(self, function: Callable[[], Mapping[str, Tensor]]) -> dict[str, Tensor]:
        """Runs a function and undoes it. Returns all that it computes, by a description of each."""
        with self.undone() as calls:
            results = {f"`{name}`": tensor.clone() for name, tensor in function().items()}
            for number, (tensor, _) in enumerate(self._written.values()):
                results[f"updated tensor {number}"] = tensor.detach().clone()
            for number, tensor in enumerate(t for _, tensors in calls for t in tensors):
                results[f"gradient or message {number}"] = tensor
            return results | {"the random generator's state": torch.get_rng_state()}

    def has_written(self, tensor: Tensor) -> bool:
        """Returns whether the call has changed `tensor` in place, directly or through a view."""
        return any(_storage(each) == _storage(tensor) for each, _ in self._written.values())

    def leaves_gradient(self) -> bool:
        """Returns whether the call has left a `grad` for later, which a graph would not do."""
        written = {_storage(tensor) for tensor, _ in self._written.values()}
        gradients = {_storage(w.grad) for w in self.gradients if w.grad is not None}
        return bool((gradients - self._passed_on) & (written | self._new_storages.keys()))

    def refuse_captures(self, calls: Iterable[Call], inputs: Iterable[Tensor]) -> None:
        """Raises if a function for `in_python` holds a tensor of this call, which it would keep."""
        of_this_call = {*self._new_storages, *map(_storage, inputs)}
        for function, _ in calls:
            if not of_this_call.isdisjoint(map(_storage, _captured(function, set()))):
                reason = "a function in `in_python` uses a tensor that is not passed as an argument"
                code = getattr(function, "__code__", None)
                line = (code.co_filename, code.co_firstlineno) if code else None
                raise NotCompiledError(Obstacle(reason, line))

    def _note(self, tensor: Tensor, *, is_written: bool) -> None:
        if _storage(tensor) in self._new_storages:
            return
        is_weight = tensor.requires_grad or isinstance(tensor, torch.nn.Parameter)
        if is_weight and tensor.is_leaf and torch.is_grad_enabled():
            self.gradients.setdefault(tensor, tensor.grad)
        key = (tensor.data_ptr(), tensor.shape, tensor.stride())
        if is_written and key not in self._written:
            self._written[key] = tensor, tensor.detach().clone()

    def _require_traceable(self, op: Any, args: Any, *, is_constant: bool) -> None:
        self._budget -= 1
        is_sized_by_data = torch.Tag.dynamic_output_shape in op.tags
        if op is torch.ops.aten.index.Tensor:
            is_sized_by_data = any(index.dtype == torch.bool for index in _tensors(args[1]))
        if torch.Tag.data_dependent_output in op.tags and not is_constant:
            reason = READS_VALUE
        elif is_sized_by_data:
            reason = "a tensor's shape depends on values, as after indexing with a mask"
        elif self._budget < 0:
            raise NotCompiledError(Obstacle("it has too many operations to repay compiling"))
        else:
            return
        raise NotCompiledError(Obstacle(reason, line_of(sys._getframe())))


def first_difference(actual: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> str | None:
    """Returns the name of the first tensor that differs by more than rounding, if any does."""
    for name in {**expected, **actual}:
        if name not in actual or name not in expected or not _agree(actual[name], expected[name]):
            return name
    return None


def _agree(actual: Tensor, expected: Tensor) -> bool:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    actual = actual.to(expected.device)
    if not expected.is_floating_point():
        return torch.equal(actual, expected)
    actual, expected = (tensor.nan_to_num().double() for tensor in (actual, expected))
    limit = _RELATIVE * expected.norm() + _ABSOLUTE * expected.numel() ** 0.5
    return bool((actual - expected).norm() <= limit)


def _captured(value: Any, visited: set[int]) -> Iterator[Tensor]:
    """Yields the tensors in a function's closure, its defaults or its bound arguments."""
    held: list[Any] = []
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, partial):
        held = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, FunctionType):
        held = [value.__defaults__, value.__kwdefaults__]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                held.append(cell.cell_contents)
    elif isinstance(value, dict | TensorDictBase | list | tuple):
        held = list(value if isinstance(value, list | tuple) else value.values())
    for item in held:
        if id(item) not in visited:
            visited.add(id(item))
            yield from _captured(item, visited)


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    is_nested = isinstance(value, list | tuple)
    return [item for item in tree_leaves(value) if isinstance(item, Tensor)] if is_nested else []


def _storage(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)
