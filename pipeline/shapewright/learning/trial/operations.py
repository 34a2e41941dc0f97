"""Records the tensor operations of a forward pass, to find the source line of a problem."""

import inspect
import traceback
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from shapewright.diagnostics import Origin
from shapewright.usercode.source_lines import as_origin, users_line

_NOISE = 0.05


class Operation(NamedTuple):
    """One call of a torch function that returned tensors."""

    name: str
    line: tuple[str, int] | None
    sources: list[int]
    """The positions, in the recording, of the operations that produced this one's arguments."""
    results: list[Tensor]
    arguments: int
    parameters: list[Tensor]
    """The trainable weights among this operation's arguments."""

    @property
    def origin(self) -> Origin | None:
        return as_origin(self.line)


class Recorder(TorchFunctionMode):
    """Records every tensor operation in a `with` block, with a copy of its results."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self._producers: dict[int, tuple[int, Tensor]] = {}
        """By a tensor's `id`: the index of the operation that made it, and the tensor itself."""

    def __enter__(self) -> "Recorder":
        self._caller = inspect.currentframe().f_back  # type: ignore[union-attr]
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        inputs = _tensors((args, kwargs))
        if outputs := inputs[:1] if func.__name__ == "__setitem__" else _tensors(result):
            frames = traceback.walk_stack(inspect.currentframe())
            external = [x for x in inputs if id(x) not in self._producers]
            operation = Operation(
                name=func.__name__.strip("_"),
                line=users_line(takewhile(lambda frame: frame[0] is not self._caller, frames)),
                sources=[self._producers[id(x)][0] for x in inputs if id(x) in self._producers],
                results=[x.detach().clone() for x in outputs],
                arguments=len(args) + len(kwargs or ()),
                parameters=[x for x in external if x.requires_grad and x.is_leaf],
            )
            self._producers |= {id(x): (len(self.operations), x) for x in outputs}
            self.operations.append(operation)
        return result


def mixing_operation(
    base: Sequence[Operation], first: Sequence[Operation], second: Sequence[Operation]
) -> Operation | None:
    """Returns the operation that lets one part of the input (some rows or agents) affect another.

    The arguments are recorded forward passes: `first` with one part changed from `base`, and
    `second` with the other. A mask may undo early mixing, so the result is the last operation that
    mixes more values than its ancestors did, skipping layers that only spread earlier mixing.
    """
    peaks: list[float] = []  # by operation: the largest mixed fraction in it or in an ancestor
    mixed: list[float] = []
    culprit = None
    for operation, *others in zip(base, first, second, strict=False):
        if any(other.name != operation.name for other in others):
            break
        results = zip(operation.results, *(other.results for other in others), strict=False)
        mixed.append(max((_mixed_fraction(*tensors) for tensors in results), default=0))
        is_new = mixed[-1] and not any(mixed[source] for source in operation.sources)
        inherited = max((peaks[source] for source in operation.sources), default=0)
        if is_new or (mixed[-1] > inherited + _NOISE and not operation.parameters):
            culprit = operation
        peaks.append(max(mixed[-1], inherited))
    return culprit


def _mixed_fraction(base: Tensor, first: Tensor, second: Tensor) -> float:
    """Returns the fraction of the values in `base` that differ in both `first` and `second`."""
    if not base.shape == first.shape == second.shape or base.layout != torch.strided:
        return 0
    by_first, by_second = (~torch.isclose(base, x, equal_nan=True) for x in (first, second))
    return int((by_first & by_second).sum()) / max(1, base.numel())


def _tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor) and not leaf.is_nested]
