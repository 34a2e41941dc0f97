"""Finds the code that a config names as `module.name`. Nothing else imports a user's module."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from omegaconf import OmegaConf

from shapewright.component.frozen import thaw
from shapewright.component.target import Call
from shapewright.diagnostics import Fault, offer
from shapewright.diagnostics.run_codes import CANNOT_BUILD

_folders: ContextVar[Sequence[str]] = ContextVar("folders", default=())


@contextmanager
def importing_from(folders: Sequence[str]) -> Iterator[None]:
    """A block in which modules are looked for in these folders first.

    The working directory comes last, where it can hide no installed package.
    """
    before, token = list(sys.path), _folders.set(folders)
    sys.path[:] = [*folders, *before, str(Path.cwd())]
    try:
        yield
    finally:
        _folders.reset(token)
        # The folders stay, at the end, for transforms and for what an env imports as it steps.
        sys.path[:] = dict.fromkeys([*before, *sys.path])


def imported(target: str, *keys: str) -> Callable[..., Any]:
    """Returns what `module.name` or `module.Class.method` names, or raises a Fault at `keys`."""
    _forget_namesake(target.partition(".")[0])
    try:
        module, names = _module_of(target)
    except ImportError as error:
        message = f"`{target}` cannot be imported: {error}"
        fix = "the module must be installed, on `PYTHONPATH`, or beside the experiment file"
        raise Fault(CANNOT_BUILD(message, *keys, help=fix)) from error
    owner: Any = module
    for place, name in enumerate(names, 1):
        found = getattr(owner, name, None)
        if found is None or (place == len(names) and not callable(found)):
            known = [n for n, v in getattr(owner, "__dict__", {}).items() if callable(v)]
            fix = offer(name, known)
            if module.__name__ == "__main__":
                fix = f"it was in the script that trained: import `{name}` from there into this one"
            path = ".".join([module.__name__, *names[: place - 1]])
            raise Fault(CANNOT_BUILD(f"`{path}` has nothing to call as `{name}`", *keys, help=fix))
        owner = found
    factory: Callable[..., Any] = owner
    return factory


def _module_of(target: str) -> tuple[ModuleType, list[str]]:
    """Imports the longest start of a target that is a module. Returns it, and the other names."""
    path, *names = target.split(".")
    module = import_module(path)
    while len(names) > 1 and hasattr(module, "__path__"):
        try:
            module = import_module(inner := f"{path}.{names[0]}")
        except ModuleNotFoundError as error:
            if error.name != inner or not hasattr(module, names[0]):
                raise
            break
        path, names = inner, names[1:]
    return module, names


def bound(call: Call, *first: Any, **named: Any) -> Callable[[], Any]:
    """Returns the target with these arguments and the config's, or a Fault unless it takes them."""
    factory, args = imported(call.target, call.key), with_variables_read(call.args)
    with suppress(ValueError):  # native code may have no signature
        _require_arguments(call, inspect.signature(factory), first, named)
    return partial(factory, *first, **named, **args)


def _require_arguments(
    call: Call, signature: inspect.Signature, first: Sequence[Any], named: dict[str, Any]
) -> None:
    section = f"{call.key.rpartition('.')[0]}.args"
    own = [name for name in [*signature.parameters][len(first) :] if name not in named]

    def require(bind: Callable[..., Any], names: Iterable[str], key: str, fix: str) -> None:
        try:
            bind(*first, **named, **dict.fromkeys(names))
        except TypeError as error:
            message = f"`{call.target}` cannot be called: {error}"
            raise Fault(CANNOT_BUILD(message, key, help=fix)) from None

    fix = f"it is given {len(first)} arguments by position, and then `args` by name"
    require(signature.bind_partial, (), call.key, fix if first else "pass its other arguments on")
    for name in call.args:
        fix = offer(name, own) if own else f"remove it, or let `{call.target}` take it"
        require(signature.bind_partial, [name], f"{section}.{name}", fix)
    require(signature.bind, call.args, section, f"add it to `{section}`")


def with_variables_read(values: dict[str, Any]) -> dict[str, Any]:
    """Returns a Plan's values with each `${oc.env:...}` read."""
    read: Any = OmegaConf.to_container(OmegaConf.create(thaw(values)), resolve=True)
    return dict(read)


def _forget_namesake(name: str) -> None:
    """An earlier experiment of this process may have had a module of that name beside its file."""
    own = PathFinder.find_spec(name, _folders.get()) if name != "__main__" else None
    known = getattr(sys.modules.get(name), "__file__", None)
    if own and own.origin and known and Path(known).resolve() != Path(own.origin).resolve():
        for each in [each for each in sys.modules if each.partition(".")[0] == name]:
            del sys.modules[each]
