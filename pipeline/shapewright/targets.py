"""Finds the code that a config names as `module.name`. Nothing else imports a user's module."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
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
    """Returns what `module.name` names, or raises a Fault at the config's `keys`."""
    module, _, name = target.rpartition(".")
    _forget_namesake(module.partition(".")[0])
    try:
        found = getattr(import_module(module), name, None)
    except ImportError as error:
        message = f"`{target}` cannot be imported: {error}"
        fix = "the module must be installed, on `PYTHONPATH`, or beside the experiment file"
        raise Fault(CANNOT_BUILD(message, *keys, help=fix)) from error
    if not callable(found):
        fix = offer(name, [n for n, v in vars(sys.modules[module]).items() if callable(v)])
        raise Fault(CANNOT_BUILD(f"`{module}` has nothing to call as `{name}`", *keys, help=fix))
    factory: Callable[..., Any] = found
    return factory


def bound(call: Call, *first: Any, **named: Any) -> Callable[[], Any]:
    """Returns the target with these arguments and the config's, or a Fault unless it takes them."""
    factory, section = imported(call.target, call.key), f"{call.key.rpartition('.')[0]}.args"
    args = with_variables_read(call.args)
    try:
        signature = inspect.signature(factory)
        signature.bind(*first, **named, **args)
    except ValueError:
        pass  # native code may have no signature
    except TypeError as error:
        message = f"`{call.target}` cannot be called: {error}"
        own = [name for name in [*signature.parameters][len(first) :] if name not in named]
        if wrong := [name for name in call.args if f"'{name}'" in str(error)]:
            fix: str | None = (
                offer(wrong[0], own) if own else f"it takes no `args`: give it `{wrong[0]}`"
            )
            raise Fault(CANNOT_BUILD(message, f"{section}.{wrong[0]}", help=fix)) from None
        if "missing" in str(error):
            raise Fault(CANNOT_BUILD(message, section, help=f"add it to `{section}`")) from None
        fix = f"it is given {len(first)} arguments by position, and then `args`" if first else None
        raise Fault(CANNOT_BUILD(message, call.key, help=fix)) from None
    return partial(factory, *first, **named, **args)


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
