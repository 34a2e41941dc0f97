"""Reveals what a profiler hook cannot see: the arguments of `getattr`, and some uses of tensors."""

import sys
from builtins import getattr, hasattr, vars
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

READS_VALUE = "it reads a tensor's value in Python, as `.item()`, `.numpy()` and `if` do"
_SETS_DATA = vars(torch._C.TensorBase)["data"].__set__
_CONSTRUCTORS = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor, Tensor.new)


def _getattr(owner: object, name: str, /, *default: object) -> Any:
    return getattr(owner, name, *default)


def _hasattr(owner: object, name: str, /) -> bool:
    return hasattr(owner, name)


def _vars(owner: object = ..., /) -> Any:
    return sys._getframe(1).f_locals if owner is ... else vars(owner)


_LOOKUPS: dict[Callable[..., Any], Callable[..., Any]]
_LOOKUPS = {getattr: _getattr, hasattr: _hasattr, vars: _vars}
LOOKUP_CODES = frozenset(function.__code__ for function in _LOOKUPS.values())
"""A frame of one of these has the local `owner` and, unless it reads all attributes, `name`."""


@contextmanager
def visible_lookups() -> Iterator[Callable[[FrameType], None]]:
    """Yields a function that turns a frame's `getattr`, `hasattr` and `vars` into Python functions.

    It takes a frame because a run's copy of the user's code has builtins of its own.
    """
    namespaces: dict[int, dict[str, Any]] = {}

    def replace_in(frame: FrameType) -> None:
        namespaces[id(frame.f_builtins)] = frame.f_builtins
        frame.f_builtins.update({builtin.__name__: ours for builtin, ours in _LOOKUPS.items()})

    try:
        yield replace_in
    finally:
        for namespace in namespaces.values():
            namespace.update({builtin.__name__: builtin for builtin in _LOOKUPS})


class UntraceableCalls(TorchFunctionMode):
    """Reports the calls that a trace would not record, and not refuse either."""

    def __init__(self, report: Callable[[str, FrameType], None]) -> None:
        super().__init__()
        self._report = report

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, frame = kwargs or {}, sys._getframe(1)
        if func == _SETS_DATA:
            self._report("it assigns a tensor's `.data`, where a graph needs `.copy_()`", frame)
        elif func is Tensor.__float__:  # which `torch.FloatTensor([a, b])` calls
            self._report(READS_VALUE, frame)
        elif func in _CONSTRUCTORS:
            lists = [
                value for value in (*args, *kwargs.values()) if isinstance(value, list | tuple)
            ]
            if any(isinstance(item, Tensor) for item in tree_leaves(lists)):
                self._report(
                    "it copies a list of tensors, where a graph needs `torch.stack`", frame
                )
        return func(*args, **kwargs)
