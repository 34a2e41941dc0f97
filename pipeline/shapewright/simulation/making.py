"""Makes the env that a config names. This is the only place where a `target` is imported."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from omegaconf import OmegaConf

from shapewright.component import EnvSource
from shapewright.component.frozen import thaw
from shapewright.diagnostics import Fault, offer
from shapewright.diagnostics.run_codes import CANNOT_BUILD, MACHINE_LACKS
from shapewright.diagnostics.wording import nearest


class WrongLibraryError(Fault):
    """Raised for an env that may be fine, but is not one of this library's."""


class Registry(NamedTuple):
    """How a library makes an env from an id."""

    ids: Collection[str]
    make: Callable[..., Any]
    install: str
    """What to install when the env needs a package that is missing."""


def make_env(source: EnvSource, registry: Callable[[str], Registry] | None = None) -> Any:
    """Calls `target`, or else the registry that is right for the id.

    An exception from inside the user's own code keeps its traceback.
    """
    given = resolved(source)
    with _importing_from(source.folders):
        if given.id and registry:
            return _registered(given, str(source.id), registry(given.id))
        if given.id:
            raise WrongLibraryError(CANNOT_BUILD("this library's envs have no ids", "env.id"))
        _forget_namesake(str(given.target).partition(".")[0], source.folders)
        factory = imported(str(given.target), "env.target")
        _check_arguments(factory, str(source.target), given.args)
        return factory(**thaw(given.args))


def resolved(source: EnvSource) -> EnvSource:
    """Reads the environment variables that the Plan leaves unread."""
    unread = OmegaConf.create(thaw({"id": source.id, "target": source.target, "args": source.args}))
    values: Any = OmegaConf.to_container(unread, resolve=True)
    return source.model_copy(update=values)


def missing_package(name: str, install: str, *keys: str) -> Fault:
    message = f"this env needs the package `{name}`, which is not installed"
    return Fault(MACHINE_LACKS(message, *keys, help=f"run `pip install {install}`"))


def _registered(source: EnvSource, shown: str, registry: Registry) -> Any:
    if source.id not in registry.ids:
        close = nearest(str(source.id), registry.ids)
        fix = f"did you mean `{close}`?" if close else "mend `env.id` or `env.library`"
        raise WrongLibraryError(
            CANNOT_BUILD(f"the library has no env `{shown}`", "env.id", help=fix)
        )
    try:
        return registry.make(source.id, **thaw(source.args))
    except Fault:
        raise
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, ModuleNotFoundError):
            cause = cause.__cause__
        if isinstance(cause, ModuleNotFoundError):
            raise missing_package(str(cause.name), registry.install, "env.id") from error
        reason = f"{type(error).__name__}: {str(error).partition(' was raised from')[0]}"
        blamed = [f"env.args.{name}" for name in source.args if name in reason] or ["env.id"]
        raise Fault(CANNOT_BUILD(f"`{shown}` cannot be made", *blamed, notes=[reason])) from error


def require_api(env: Any, api: str, attribute: str, *, without: str = "", fix: str = "") -> None:
    """Refuses an env of another library than `env.library` names."""
    if not hasattr(env, attribute) or hasattr(env, without):
        has = f"has `{without}`" if hasattr(env, without) else f"has no `{attribute}`"
        message = f"the env, a `{type(env).__name__}`, does not follow {api}: it {has}"
        fix = fix or "mend `env.library`, or name a callable that returns such an env"
        raise WrongLibraryError(CANNOT_BUILD(message, "env.library", "env.target", help=fix))


def require_seeding(env: Any) -> None:
    try:
        inspect.signature(env.reset).bind(seed=0)
    except TypeError:
        message = f"`{type(env).__name__}.reset` does not take `seed`"
        fix = "define it as `reset(self, seed=None, options=None)`"
        raise Fault(CANNOT_BUILD(message, "env.target", help=fix)) from None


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


def _forget_namesake(name: str, folders: Sequence[str]) -> None:
    """An earlier experiment of this process may have had a module of that name beside its file."""
    own, known = (
        PathFinder.find_spec(name, folders),
        getattr(sys.modules.get(name), "__file__", None),
    )
    if own and own.origin and known and Path(known).resolve() != Path(own.origin).resolve():
        for each in [each for each in sys.modules if each.partition(".")[0] == name]:
            del sys.modules[each]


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
def _importing_from(folders: Collection[str]) -> Iterator[None]:
    """The working directory comes last, where it can hide no installed package."""
    before = list(sys.path)
    sys.path[:] = [*folders, *before, str(Path.cwd())]
    try:
        yield
    finally:
        # The folders stay, at the end, for transforms and for what an env imports as it steps.
        sys.path[:] = dict.fromkeys([*before, *sys.path])
