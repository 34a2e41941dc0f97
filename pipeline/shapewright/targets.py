"""Imports the code that a config names as `module.name`. All user code is imported here."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from omegaconf import OmegaConf

from shapewright.component.frozen import thaw
from shapewright.component.target import Call
from shapewright.diagnostics import Fault, suggest
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.usercode.copies import is_copy, read_copy
from shapewright.usercode.discovery import find_sources, search_path
from shapewright.usercode.scopes import Scope

_folders: ContextVar[tuple[str, ...]] = ContextVar("folders", default=())
_scopes: dict[tuple[str, ...], Scope] = {}


@contextmanager
def importing_from(folders: Sequence[str]) -> Iterator[None]:
    """Makes imports in the block search `folders` first, and a run's copied code before all."""
    if (folders := tuple(folders)) == _folders.get() and folders:
        yield
        return
    before, token = list(sys.path), _folders.set(folders)
    try:
        with using_code_of(folders):
            sys.path[:] = search_path([path for path in folders if not is_copy(path)])
            yield
    finally:
        _folders.reset(token)
        # The folders stay at the end of the path, for later imports of modules with no copy.
        sys.path[:] = dict.fromkeys([*before, *sys.path])


def using_code_of(folders: Sequence[str]) -> AbstractContextManager[None]:
    """Makes the user's module names refer to the modules in `folders` inside the block.

    Keep the block open while an env is in use, because a step may import or pickle by name.
    """
    return _scope_of(tuple(folders)).active()


def _scope_of(folders: tuple[str, ...]) -> Scope:
    """Returns the user's modules for `folders`. They are cached until a source file changes."""
    if (scope := _scopes.get(folders)) and scope.is_active:
        return scope
    copy = next(filter(is_copy, folders), None)
    saved = read_copy(Path(copy)) if copy else {}
    if scope is None or not all(
        saved[name].text == source.text if name in saved else source.is_current()
        for name, source in scope.sources.items()
    ):
        scope = _scopes[folders] = Scope()
    scope.add(saved)
    return scope


def import_target(target: str, *keys: str) -> Callable[..., Any]:
    """Imports `module.name` or `module.Class.method`, or raises a Fault at the config `keys`."""
    folders = _folders.get()
    scope = _scope_of(folders)
    if target not in scope.targets:
        scope.targets.add(target)
        if target.rpartition(".")[0] not in scope.sources:
            places = [folder for folder in folders if not is_copy(folder)]
            scope.add(find_sources([target], places, is_limited=False))
    try:
        with scope.active():
            module, names = _module_of(target)
    except ImportError as error:
        message = f"`{target}` cannot be imported: {error}"
        fix = "the module must be installed, on `PYTHONPATH`, or beside the experiment file"
        raise Fault(CANNOT_BUILD(message, *keys, help=fix)) from error
    owner: Any = module
    for depth, name in enumerate(names, 1):
        member = getattr(owner, name, None)
        if member is None or (depth == len(names) and not callable(member)):
            known = [n for n, v in getattr(owner, "__dict__", {}).items() if callable(v)]
            fix = suggest(name, known)
            if module.__name__ == "__main__":
                fix = f"it was in the script that trained: import `{name}` from there into this one"
            elif getattr(scope.sources.get(module.__name__), "copy", None):
                fix = f"{fix}; this is the run's copy, and `code=current` uses today's files"
            path = ".".join([module.__name__, *names[: depth - 1]])
            raise Fault(CANNOT_BUILD(f"`{path}` has nothing to call as `{name}`", *keys, help=fix))
        owner = member
    return cast("Callable[..., Any]", owner)


def _module_of(target: str) -> tuple[ModuleType, list[str]]:
    """Imports the module of `pkg.mod.Class.method`. Returns it, and `["Class", "method"]`."""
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


def bind_target(call: Call, *first: Any, **named: Any) -> Callable[[], Any]:
    """Imports the user's callable, and binds it to `first`, `named` and the config's `args`."""
    factory, args = import_target(call.target, call.key), with_variables_read(call.args)
    with suppress(ValueError):  # native code may have no signature
        _require_arguments(call, inspect.signature(factory), first, named)
    return partial(factory, *first, **named, **args)


def _require_arguments(
    call: Call, signature: inspect.Signature, first: Sequence[Any], named: dict[str, Any]
) -> None:
    section = f"{call.key.rpartition('.')[0]}.args"
    accepted = [name for name in [*signature.parameters][len(first) :] if name not in named]

    def require(bind: Callable[..., Any], names: Iterable[str], key: str, fix: str) -> None:
        try:
            bind(*first, **named, **dict.fromkeys(names))
        except TypeError as error:
            message = f"`{call.target}` cannot be called: {error}"
            raise Fault(CANNOT_BUILD(message, key, help=fix)) from None

    fix = f"it is given {len(first)} arguments by position, and then `args` by name"
    require(signature.bind_partial, (), call.key, fix if first else "pass its other arguments on")
    for name in call.args:
        fix = suggest(name, accepted) if accepted else f"remove it, or let `{call.target}` take it"
        require(signature.bind_partial, [name], f"{section}.{name}", fix)
    require(signature.bind, call.args, section, f"add it to `{section}`")


def with_variables_read(values: dict[str, Any]) -> dict[str, Any]:
    """Returns a copy of a Plan's values with every `${oc.env:...}` resolved."""
    if "${" not in repr(values):  # OmegaConf takes milliseconds, for every env that is made
        return dict(thaw(values))
    config = OmegaConf.create(thaw(values))
    return cast("dict[str, Any]", OmegaConf.to_container(config, resolve=True))
