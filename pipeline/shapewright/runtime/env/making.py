"""Makes the env that a config names. This is the only place where a `target` is imported."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from shapewright.component import EnvSource
from shapewright.component.frozen import thaw
from shapewright.diagnostics import Fault, offer
from shapewright.diagnostics.run_codes import CANNOT_BUILD


def make_env(source: EnvSource, registry: Callable[..., Any] | None = None) -> Any:
    """Calls `target`, or else `registry` with the id.

    An exception from inside the user's own code keeps its traceback.
    """
    given = _resolved({"id": source.id, "target": source.target, "args": source.args})
    args = given["args"]
    if registry and given["id"]:
        try:
            return registry(given["id"], **args)
        except Exception as error:
            reason = f"{type(error).__name__}: {str(error).partition(' was raised from')[0]}"
            blamed = [f"env.args.{name}" for name in args if name in reason] or ["env.id"]
            message = f"`{source.id}` cannot be made"
            raise Fault(CANNOT_BUILD(message, *blamed, notes=[reason])) from error
    with _importing_from(source.beside):
        factory = imported(given["target"], "env.target")
        _check_arguments(factory, str(source.target), args)
        return factory(**args)


def require_api(env: Any, api: str, attribute: str, *, without: str = "") -> None:
    """Refuses an env of another library than `env.library` names."""
    if not hasattr(env, attribute) or hasattr(env, without):
        has = f"has `{without}`" if hasattr(env, without) else f"has no `{attribute}`"
        message = f"the env, a `{type(env).__name__}`, does not follow {api}: it {has}"
        fix = "mend `env.library`, or name a callable that returns such an env"
        raise Fault(CANNOT_BUILD(message, "env.library", "env.target", help=fix))


def _resolved(values: dict[str, Any]) -> Any:
    """Reads the environment variables that the Plan leaves unread."""
    return OmegaConf.to_container(OmegaConf.create(thaw(values)), resolve=True)


def imported(target: str, *keys: str) -> Callable[..., Any]:
    try:
        module, _, name = target.rpartition(".")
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


def _check_arguments(factory: Callable[..., Any], target: str, args: dict[str, Any]) -> None:
    try:
        signature = inspect.signature(factory)
    except ValueError:
        return
    try:
        signature.bind(**args)
    except TypeError as error:
        wrong = [name for name in args if f"'{name}'" in str(error)]
        key = f"env.args.{wrong[0]}" if wrong else "env.args"
        fix = offer(wrong[0], signature.parameters) if wrong else "add it to `env.args`"
        raise Fault(CANNOT_BUILD(f"`{target}` cannot be called: {error}", key, help=fix)) from None


@contextmanager
def _importing_from(beside: str | None) -> Iterator[None]:
    """The working directory comes last, where it can hide no installed package."""
    before = list(sys.path)
    sys.path[:] = [*filter(None, [beside]), *before, str(Path.cwd())]
    try:
        yield
    finally:
        # The folders stay, at the end, for an env that imports its neighbours only when it steps.
        sys.path[:] = dict.fromkeys([*before, *sys.path])
