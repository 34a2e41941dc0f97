"""Finds the Python values that a call reads, since a graph is right only while they stay the same.

A profiler hook sees each Python function that runs. Starting from its arguments and globals, every
attribute whose name appears in its code is guarded, and so is every item of such a container.
"""

import dis
import random
import sys
from builtins import getattr
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import chain
from operator import call, is_
from types import (
    CodeType,
    FrameType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from shapewright.backend.graphs.interception import (
    LOOKUP_CODES,
    READS_VALUE,
    UntraceableCalls,
    visible_lookups,
)
from shapewright.usercode.source_lines import users_line

MODE_IS_MANAGED = "_mode_is_managed"
"""An attribute of a module whose `training` flag needs no guard, as a hook sets it each time."""
Line = tuple[str, int] | None
_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)
_CODE = (type, ModuleType, FunctionType, staticmethod, classmethod, property)
_STATEFUL = (Iterator, random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_WATCHED = (
    "collections.",
    "torch.nn.modules.",
    "torch.nn.utils.",
    "torch.optim.",
    "torch.distributions.",
)
_UNWATCHED = ("torch.", "tensordict.", "numpy.", "logging.", "shapewright.backend.")
"""The prefixes of libraries whose Python state does not affect results, except for `_WATCHED`."""
_IMPURE = {
    **dict.fromkeys(("print", "open", "TextIOWrapper.write"), "it prints or uses a file"),
    **dict.fromkeys(("time", "datetime.now", "datetime.today"), "it reads the clock or logs"),
}
"""Why a graph cannot repeat a call of a C function, by the function's name or its module's."""
_REGISTRIES = ("_hooks", "_always_called", "_with_kwargs", "_modules", "_parameters", "_buffers")
"""The dicts of an `nn.Module`. Their items are guarded, but they themselves are never replaced."""
_MOST_ITEMS = 10_000


class Obstacle(NamedTuple):
    """Why a function is not compiled, and the line of the user's code that is responsible."""

    reason: str
    line: Line = None
    is_failure: bool = True
    """False if the function is only meant to differ from call to call, which is never an error."""


class _Guard(NamedTuple):
    source: Any
    """A function that reads one value, or a container's live view of all its values."""
    name: str
    line: Line

    def values(self) -> list[Any]:
        return [self.source()] if callable(self.source) else list(self.source)


class Guards:
    """The Python values that a call has read. `hold` tells whether they are still the same."""

    def __init__(self) -> None:
        self.obstacle: Obstacle | None = None
        """The first thing that the call did which a graph could not repeat."""
        self._guards: dict[tuple[int, Any], _Guard] = {}
        self._visited: dict[tuple[int, Any], object] = {}
        self._created: dict[int, object] = {}
        self._random_line: Line = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Finds what the block reads, and remembers the values that it has when the block ends."""
        before, profiler = _random_states(), sys.getprofile()
        with UntraceableCalls(self._refuse_call), visible_lookups() as self._reveal_lookups:
            sys.setprofile(self._on_event)
            try:
                yield
            finally:
                getattr(profiler, "enable", partial(sys.setprofile, profiler))()  # for `cProfile`
        if _random_states() != before:
            self._refuse("it draws random numbers with `random` or numpy", self._random_line)
        self._visited, self._created = {}, {}
        self._remember()

    def add_tensors(self, tensors: Iterable[Tensor], weights: Iterable[Tensor]) -> None:
        """Also guards the tensors' layouts, which weights are frozen, and any cleared gradients."""
        for tensor in tensors:
            self._add(tensor, "shape", tensor.size, None)
            self._add(tensor, "stride", tensor.stride, None)
        for weight in weights:
            self._add(weight, "requires_grad", partial(getattr, weight, "requires_grad"), None)
            if weight.requires_grad and weight.grad is None:
                self._add(weight, "grad", partial(getattr, weight, "grad"), None)
        self._remember()

    def hold(self) -> bool:
        """Returns whether nothing has changed. It is quick while all are the very same objects."""
        values = [*map(call, self._reads), *chain.from_iterable(self._views)]
        is_same = len(values) == len(self._values) and all(map(is_, values, self._values))
        is_same = is_same and not any(self._empty_views)
        return (is_same and [*map(call, self._copy_reads)] == self._copies) or not self.changed()

    def changed(self) -> Obstacle | None:
        """Describes the first value that has changed. If all are equal, it remembers them anew."""
        for guard, old in zip(self._guards.values(), self._remembered, strict=True):
            if len(new := guard.values()) != len(old) or not all(map(_is_same, new, old)):
                reason = f"`{guard.name}` is changed from Python"
                return Obstacle(reason, guard.line, is_failure=False)
        self._remember()
        return None

    def _remember(self) -> None:
        """Stores the current values, and lays them out in flat lists that `hold` can run through.

        A few reads make a new object each time, such as an array's bytes. Those need `==`.
        """
        self._remembered = [guard.values() for guard in self._guards.values()]
        sources = [guard.source for guard in self._guards.values()]
        self._views = [source for source in sources if not callable(source) and source]
        self._empty_views = [source for source in sources if not source]
        self._reads = [read for read in filter(callable, sources) if read() is read()]
        self._copy_reads = [read for read in filter(callable, sources) if read() is not read()]
        self._values = [*map(call, self._reads), *chain.from_iterable(self._views)]
        self._copies = [*map(call, self._copy_reads)]

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "c_call":
            is_method = isinstance(getattr(argument, "__self__", None), Tensor)
            if is_method and argument.__name__ in ("numpy", "tolist"):
                self._refuse_call(READS_VALUE, frame)
            elif reason := _IMPURE.get(argument.__qualname__) or _IMPURE.get(argument.__module__):
                self._refuse(reason, line_of(frame))
        elif event == "call" and frame.f_code in LOOKUP_CODES:
            self._on_lookup(frame.f_locals["owner"], frame.f_locals.get("name"), frame.f_back)
        elif event == "return" and frame.f_back and _is_watched(frame.f_back):
            self._search(argument, frame.f_back)
        elif event == "call" and _is_watched(frame):
            code, variables = frame.f_code, frame.f_locals
            self._reveal_lookups(frame)
            if code.co_name == "__init__" and "self" in variables:  # it lasts only for this call
                self._created[id(variables["self"])] = variables["self"]
            if "random" in code.co_names:
                self._random_line = self._random_line or line_of(frame, "random")
            for value in variables.values():
                self._search(value, frame)
            for name in frame.f_globals.keys() & code.co_names:
                self._follow(frame.f_globals, name, frame, is_code_fixed=True)
            package = frame.f_globals.get("__package__")
            for name in _imports(code):
                self._search(sys.modules.get(name), frame, name)
                self._search(sys.modules.get(f"{package}.{name}".rstrip(".")), frame, name)

    def _on_lookup(self, owner: Any, name: str | None, frame: FrameType | None) -> None:
        """Guards an attribute that is read by a computed name, or without a name all of them."""
        while frame and _is_standard(frame.f_globals.get("__name__")):  # as in `asdict`
            frame = frame.f_back
        if not (frame and _is_watched(frame) and self._may_change(owner)):
            return
        if name is None:
            self._search(getattr(owner, "__dict__", None), frame, "vars")
        elif isinstance(name, str) and not name.startswith("__"):
            self._search_attribute(owner, name, frame, may_appear=True)

    def _search(self, value: Any, frame: FrameType, name: str | None = None) -> None:
        """Guards what `frame` can read of a value. `name` is None if it may be a temporary one."""
        visit = (id(value), (frame.f_code, name is None))
        if isinstance(value, (*_PLAIN, Tensor)) or visit in self._visited:
            return
        self._visited[visit] = value
        if isinstance(value, _STATEFUL) and name:
            self._refuse(f"`{name}` has a state that a graph cannot advance", line_of(frame, name))
        elif isinstance(value, TensorDict) and name:
            self._search(value._tensordict, frame, name)
        elif isinstance(value, np.ndarray) and name:
            self._add(value, None, value.tobytes, frame, name)
        elif isinstance(value, dict | MappingProxyType | list | deque | set | tuple):
            items = value.values() if isinstance(value, Mapping) else value
            if len(items) > _MOST_ITEMS:
                self._refuse(f"`{name}` has too many items to watch", line_of(frame, name))
                return
            if name and not isinstance(value, tuple):
                self._add(value, None, items, frame, name)
            for item in list(items):
                self._search(item, frame, name)
        elif isinstance(value, FunctionType):
            self._search(value.__defaults__, frame, name)
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            for variable, cell in cells if name and _is_watched(value) else ():
                self._follow_attribute(cell, "cell_contents", frame, variable)
        elif isinstance(value, partial):
            self._search((value.func, value.args, value.keywords), frame, name)
        elif isinstance(value, MethodType | staticmethod | classmethod):
            self._search(value.__func__, frame, name)
        if self._may_change(value):
            code = frame.f_code
            texts = [c for c in (*code.co_consts, *frame.f_locals.values()) if isinstance(c, str)]
            for attribute in dict.fromkeys([*code.co_names, *texts]):
                self._search_attribute(value, attribute, frame)
            if "__dict__" in code.co_names and not frame.f_globals["__name__"].startswith("torch."):
                self._search(getattr(value, "__dict__", None), frame, "__dict__")

    def _may_change(self, value: Any) -> bool:
        """Returns whether an object outlasts the call, and has attributes that matter."""
        is_fixed = isinstance(value, (*_PLAIN, Tensor, FunctionType, MethodType))
        return not is_fixed and id(value) not in self._created and _is_watched(value)

    def _search_attribute(
        self, owner: Any, name: str, frame: FrameType, *, may_appear: bool = False
    ) -> None:
        attributes = {} if isinstance(owner, type) else getattr(owner, "__dict__", {})
        classes = (owner if isinstance(owner, type) else type(owner)).__mro__
        if name == "training" and MODE_IS_MANAGED in attributes:
            return
        if name in attributes:
            self._follow(attributes, name, frame, is_code_fixed=isinstance(owner, ModuleType))
            return
        defined = next((vars(c) for c in classes if name in vars(c)), None)
        if defined and not name.startswith("__"):
            member, may_appear = defined[name], True  # the object may get one of its own
            if isinstance(member, _CODE) or callable(member):
                self._search(member, frame, name)
            elif isinstance(member, MemberDescriptorType) or not hasattr(member, "__get__"):
                self._follow_attribute(owner, name, frame, name)  # but never a cached property
        if may_appear and attributes:
            self._add(attributes, name, partial(attributes.get, name), frame)

    def _follow(
        self, namespace: Mapping[str, Any], name: str, frame: FrameType, *, is_code_fixed: bool
    ) -> None:
        is_registry = name.startswith("_") and name.endswith(_REGISTRIES)
        if not (is_registry or (is_code_fixed and isinstance(namespace[name], _CODE))):
            self._add(namespace, name, partial(namespace.get, name), frame)
        self._search(namespace[name], frame, name)

    def _follow_attribute(self, owner: object, attribute: str, frame: FrameType, name: str) -> None:
        try:
            value = getattr(owner, attribute, None)
        except ValueError:  # a variable of a closure that has no value yet
            return
        self._add(owner, attribute, partial(getattr, owner, attribute, None), frame, name)
        self._search(value, frame, name)

    def _add(
        self, owner: object, key: Any, source: Any, frame: FrameType | None, name: str | None = None
    ) -> None:
        if (id(owner), key) not in self._guards:
            self._guards[id(owner), key] = _Guard(source, name or key, line_of(frame, name or key))

    def _refuse_call(self, reason: str, frame: FrameType) -> None:
        if sys.getprofile():  # `in_python` turns it off, since its function may do anything
            self.obstacle = self.obstacle or Obstacle(reason, line_of(frame))

    def _refuse(self, reason: str, line: Line) -> None:
        self.obstacle = self.obstacle or Obstacle(reason, line, is_failure=False)


def line_of(frame: FrameType | None, name: str | None = None) -> Line:
    """Returns the innermost line of the user's own code among a frame and its callers.

    In `frame` itself, that is the first line that uses `name`, if any does.
    """
    lines = []
    while frame and not str(frame.f_globals.get("__name__")).endswith("graphs.compiler"):
        lines.append((frame, _first_uses(frame.f_code).get(name) or frame.f_lineno or 0))
        frame, name = frame.f_back, None
    return users_line(lines)


@lru_cache(1024)
def _first_uses(code: CodeType) -> dict[str | None, int]:
    steps = [step for step in dis.get_instructions(code) if isinstance(step.argval, str)]
    return {s.argval: s.positions.lineno for s in steps[::-1] if s.positions and s.positions.lineno}


@lru_cache(1024)
def _imports(code: CodeType) -> list[str]:
    """Returns the names in a function's own `import` statements, some of which may be modules."""
    return [step.argval for step in dis.get_instructions(code) if step.opname.startswith("IMPORT_")]


def _is_standard(module: object) -> bool:
    return module != "__main__" and str(module).partition(".")[0] in sys.stdlib_module_names


def _is_watched(subject: Any) -> bool:
    """Returns whether a frame, a module or an object belongs to code whose state matters."""
    if isinstance(subject, FrameType):
        module = subject.f_globals.get("__name__")
    elif isinstance(subject, ModuleType):
        module = subject.__name__
    else:
        module = (subject if isinstance(subject, type | FunctionType) else type(subject)).__module__
    is_code = isinstance(subject, FrameType | ModuleType | type | FunctionType)
    if f"{module}.".startswith(_WATCHED):
        return True
    return not (is_code and _is_standard(module)) and not f"{module}.".startswith(_UNWATCHED)


def _is_same(new: Any, old: Any) -> bool:
    is_plain = isinstance(old, _PLAIN) or (isinstance(old, tuple) and {*map(type, old)} <= {int})
    return new is old or (is_plain and type(new) is type(old) and bool(new == old))


def _random_states() -> object:
    _, keys, *rest = np.random.get_state()
    return random.getstate(), np.asarray(keys).tobytes(), rest
