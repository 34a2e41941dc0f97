"""Builds the env that a config names, and applies its wrappers."""

import inspect
from collections.abc import Callable, Collection, Mapping
from importlib import metadata
from typing import Any, NamedTuple

from packaging.specifiers import Specifier

from shapewright.component import EnvSource
from shapewright.component.frozen import thaw
from shapewright.component.target import Call
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD, MACHINE_LACKS
from shapewright.diagnostics.wording import nearest
from shapewright.targets import bind_target, importing_from, with_variables_read


class WrongLibraryError(Fault):
    """Raised for an env that may be valid, but does not belong to the library in `env.library`."""


class Registry(NamedTuple):
    """A library's env ids, and the function that builds an env from an id."""

    ids: Collection[str]
    make: Callable[..., Any]
    install: str
    """The argument for `pip install`, suggested if the env needs a missing package."""


def make_env(source: EnvSource, registry: Callable[[str], Registry] | None = None) -> Any:
    """Returns the config's env inside its wrappers, built from `env.id` or from `env.target`.

    `source` is the config's `env` section. `registry` maps an id to the `Registry` that has it.
    """
    expanded = resolved(source)
    with importing_from(source.folders):
        if expanded.id and registry:
            return wrapped(_make_from_id(expanded, str(source.id), registry(expanded.id)), source)
        if expanded.id:
            raise WrongLibraryError(CANNOT_BUILD("this library's envs have no ids", "env.id"))
        make = bind_target(Call(target=str(expanded.target), args=source.args, key="env.target"))
        return wrapped(make(), source)


def wrapped(env: Any, source: EnvSource) -> Any:
    """Applies the config's `env.wrappers` to `env`, the first innermost, and returns the result."""
    with importing_from(source.folders):
        for wrapper in source.wrappers:
            env = bind_target(wrapper, env)()
            if not (hasattr(env, "reset") and hasattr(env, "step")):
                message = f"`{wrapper.target}` returns a `{type(env).__name__}`, not an env"
                raise Fault(CANNOT_BUILD(message, wrapper.key, help="return the wrapped env"))
    return env


def resolved(source: EnvSource) -> EnvSource:
    """Returns the config's `env` section with environment variables in it replaced by values."""
    fields = {"id": source.id, "target": source.target, "args": source.args}
    return source.model_copy(update=with_variables_read(fields))


def missing_package(name: str, install: str, *keys: str) -> Fault:
    """Returns the Fault for a missing package `name`, which suggests `pip install {install}`."""
    message = f"this env needs the package `{name}`, which is not installed"
    return Fault(MACHINE_LACKS(message, *keys, help=f"run `pip install {install}`"))


def require_versions(versions: Mapping[str, str]) -> None:
    """Raises a Fault unless each package of `env.requires` is installed in that version."""
    for package, wanted in versions.items():
        key, requirement = f"env.requires.{package}", f"{package}=={wanted}"
        try:
            installed = metadata.version(package)
        except metadata.PackageNotFoundError:
            raise missing_package(package, requirement, key) from None
        if not Specifier(f"=={wanted}").contains(installed, prereleases=True):
            message = f"this env needs `{package}` {wanted}, but {installed} is installed"
            fix = f"run `pip install {requirement}`, or pass `env.requires=null`"
            raise Fault(MACHINE_LACKS(message, key, help=fix))


def _make_from_id(source: EnvSource, label: str, registry: Registry) -> Any:
    if source.id not in registry.ids:
        similar = nearest(str(source.id), registry.ids)
        fix = f"did you mean `{similar}`?" if similar else "fix `env.id` or `env.library`"
        message = f"the library has no env `{label}`"
        raise WrongLibraryError(CANNOT_BUILD(message, "env.id", help=fix))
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
        raise Fault(CANNOT_BUILD(f"`{label}` cannot be made", *blamed, notes=[reason])) from error


def require_api(env: Any, api: str, attribute: str, *, without: str = "", fix: str = "") -> None:
    """Raises WrongLibraryError unless `env` has `attribute`, and lacks the attribute `without`.

    The message names the expected interface, `api`, and offers `fix` as its help.
    """
    if not hasattr(env, attribute) or hasattr(env, without):
        has = f"has `{without}`" if hasattr(env, without) else f"has no `{attribute}`"
        message = f"the env, a `{type(env).__name__}`, does not follow {api}: it {has}"
        fix = fix or "fix `env.library`, or name a callable that returns such an env"
        raise WrongLibraryError(CANNOT_BUILD(message, "env.library", "env.target", help=fix))


def require_seeding(env: Any) -> None:
    """Raises a Fault unless the env's `reset` accepts a `seed` argument."""
    try:
        inspect.signature(env.reset).bind(seed=0)
    except TypeError:
        message = f"`{type(env).__name__}.reset` does not take `seed`"
        fix = "define it as `reset(self, seed=None, options=None)`"
        raise Fault(CANNOT_BUILD(message, "env.target", help=fix)) from None
