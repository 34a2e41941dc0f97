"""What traced code may use: a test for tracing, and calls that stay in Python inside a graph."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

Call = tuple[Callable[..., object], list[Tensor]]
"""A function that was passed to `in_python`, and copies of the tensors that it was given."""
_is_tracing = ContextVar("is_tracing", default=False)
_skipped: ContextVar[list[Call] | None] = ContextVar("skipped", default=None)

# An operator that does nothing. In a traced graph it marks the place of an `in_python` call.
_LIBRARY = torch.library.Library("shapewright", "FRAGMENT")
_LIBRARY.define("call(int index, Tensor(a!)[] tensors) -> ()")
_LIBRARY.impl("call", lambda *_: None, "CompositeExplicitAutograd")
CALL = torch.ops.shapewright.call.default


def is_tracing() -> bool:
    """Returns whether the code runs for a graph, in which no shape or branch may depend on data."""
    return _is_tracing.get()


@contextmanager
def tracing() -> Iterator[None]:
    token = _is_tracing.set(True)
    try:
        yield
    finally:
        _is_tracing.reset(token)


def in_python(function: Callable[..., object], *tensors: Tensor) -> None:
    """Calls `function(*tensors)`. A graph makes this call again at each replay.

    The function may do anything, such as communicate or print. It can return results only by
    changing its tensors in place.
    """
    if (skipped := _skipped.get()) is not None:
        CALL(len(skipped), [tensor.detach() for tensor in tensors])
        skipped.append((function, [tensor.detach().clone() for tensor in tensors]))
    elif is_tracing():  # the guards need not cover what the function reads
        watcher = sys.getprofile()
        sys.setprofile(None)
        try:
            function(*tensors)
        finally:
            sys.setprofile(watcher)
    else:
        function(*tensors)


@contextmanager
def skipping_python_calls() -> Iterator[list[Call]]:
    """Within this context, `in_python` calls nothing. Yields the list of the skipped calls."""
    token = _skipped.set(skipped := list[Call]())
    try:
        yield skipped
    finally:
        _skipped.reset(token)
