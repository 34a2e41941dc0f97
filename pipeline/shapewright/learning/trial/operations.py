"""Records the tensor operations of a forward pass, to say at which line something goes wrong."""

import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from shapewright.diagnostics import Origin
from shapewright.learning.trial.source_lines import as_origin, users_line

_NOISE = 0.05


class Operation(NamedTuple):
    """One call of a torch function that gave tensors."""

    name: str
    line: tuple[str, int] | None
    sources: list[int]
    """The numbers of the operations that made its arguments."""
    results: list[Tensor]
    arguments: int
    parameters: list[Tensor]
    """Those of its arguments that want a gradient, and that no operation has made."""

    @property
    def origin(self) -> Origin | None:
        return as_origin(self.line)


class Recorder(TorchFunctionMode):
    """Keeps every operation of the `with` block, with a copy of its results."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self._makers: dict[int, tuple[int, Tensor]] = {}
        """By a tensor's id: the operation that made it, and the tensor, which keeps that id."""

    def __enter__(self) -> "Recorder":
        self._outside = inspect.currentframe().f_back  # type: ignore[union-attr]
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **kwargs or {})
        given = _tensors((args, kwargs))
        if made := given[:1] if func.__name__ == "__setitem__" else _tensors(result):
            frames = traceback.walk_stack(inspect.currentframe())
            operation = Operation(
                name=func.__name__.strip("_"),
                line=users_line(takewhile(lambda each: each[0] is not self._outside, frames)),
                sources=[self._makers[id(each)][0] for each in given if id(each) in self._makers],
                results=[each.detach().clone() for each in made],
                arguments=len(args) + len(kwargs or ()),
                parameters=[
                    each
                    for each in given
                    if each.requires_grad and each.is_leaf and id(each) not in self._makers
                ],
            )
            self._makers |= {id(each): (len(self.operations), each) for each in made}
            self.operations.append(operation)
        return result


def where_they_meet(
    base: Sequence[Operation], first: Sequence[Operation], second: Sequence[Operation]
) -> Operation | None:
    """Returns the operation at which two parts of the inputs begin to bear on the same numbers.

    `first` and `second` are passes in which one part differs from `base`. Some meetings are
    harmless, as one that a mask undoes. So the last counts that mixes more than any on the way to
    it, but for a layer that only spreads an earlier one over its features.
    """
    most: list[float] = []
    """For each operation, the largest share of mixed numbers in it or on the way to it."""
    now: list[float] = []
    found = None
    for own, *others in zip(base, first, second, strict=False):
        if any(each.name != own.name for each in others):
            break
        passes = zip(own.results, *(each.results for each in others), strict=False)
        now.append(max((_mixed_share(*tensors) for tensors in passes), default=0))
        is_new = now[-1] and not any(now[source] for source in own.sources)
        earlier = max((most[source] for source in own.sources), default=0)
        if is_new or (now[-1] > earlier + _NOISE and not own.parameters):
            found = own
        most.append(max(now[-1], earlier))
    return found


def _mixed_share(base: Tensor, first: Tensor, second: Tensor) -> float:
    """Returns the share of a tensor's numbers that differ in both other passes."""
    if not base.shape == first.shape == second.shape or base.layout != torch.strided:
        return 0
    by_first, by_second = (~torch.isclose(base, x, equal_nan=True) for x in (first, second))
    return int((by_first & by_second).sum()) / max(1, base.numel())


def _tensors(value: Any) -> list[Tensor]:
    return [each for each in tree_leaves(value) if isinstance(each, Tensor) and not each.is_nested]
