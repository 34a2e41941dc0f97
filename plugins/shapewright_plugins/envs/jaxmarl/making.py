"""Sets JAX up, and builds the JaxMARL env that a config names."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from unittest.mock import patch

from shapewright import simulation
from shapewright.component import EnvSource
from shapewright.diagnostics import Fault, suggest
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.simulation import Registry, Simulator

_CACHE_BYTES = 2**29
_KEPT_PROGRAMS = 16
_programs: dict[str, Any] = {}
"""The compiled functions of recent registered envs, so that evaluations do not trace them again."""


def simulator(source: EnvSource) -> Simulator:
    _configure_jax()
    from shapewright_plugins.envs.jaxmarl.program import Program
    from shapewright_plugins.envs.jaxmarl.simulator import JaxMarlSimulator

    key = repr((source.id, simulation.resolved(source).args))
    is_stock = source.id and not source.wrappers  # the user's own code may have changed
    if not (program := _programs.pop(key, None) if is_stock else None):
        env = simulation.make_env(source, _registry)
        for name in ("step_env", "reset", "agents", "action_space"):
            simulation.require_api(env, "JaxMARL's API", name)
        program = Program(env)
    if is_stock:
        _programs[key] = program
        if len(_programs) > _KEPT_PROGRAMS:
            del _programs[next(iter(_programs))]
    return JaxMarlSimulator(source, program)


def _configure_jax() -> None:
    """Keeps JAX off the GPU, and caches what it compiles. The user's own settings come first."""
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # by default it takes 75%
    os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "false")  # each result is read at once
    try:
        import jax
    except ModuleNotFoundError as error:
        raise simulation.missing_package("jax", "jaxmarl", "env.library") from error
    if not jax.config.jax_compilation_cache_dir and (folder := simulation.private_cache("jax")):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    # JaxMARL's import resets both streams to the interpreter's first ones, and then prints.
    muted = patch.multiple(sys, stdout=io.StringIO(), __stdout__=io.StringIO(), stderr=sys.stderr)
    with suppress(ModuleNotFoundError), muted:
        import jaxmarl  # noqa: F401


def _registry(env_id: str) -> Registry:
    try:
        import jaxmarl
    except ModuleNotFoundError as error:
        raise simulation.missing_package("jaxmarl", "jaxmarl", "env.library") from error
    return Registry(jaxmarl.registered_envs, _maker(jaxmarl), "jaxmarl")


def _maker(jaxmarl: Any) -> Callable[..., Any]:
    """Returns `jaxmarl.make`, which also takes a map or a layout by its name, as YAML must."""
    envs = jaxmarl.environments

    def make(env_id: str, **args: Any) -> Any:
        if env_id.endswith("SMAX") and "map_name" in args:
            maps = envs.smax.smax_env.MAP_NAME_TO_SCENARIO
            args["scenario"] = _named(maps, "map_name", args.pop("map_name"))
        if env_id == "overcooked" and "layout" in args:
            args["layout"] = _named(envs.overcooked_layouts, "layout", args["layout"])
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return jaxmarl.make(env_id, **args)

    return make


def _named(choices: Mapping[str, Any], argument: str, name: Any) -> Any:
    if str(name) not in choices:
        message, key = f"JaxMARL has no `{argument}` called `{name}`", f"env.args.{argument}"
        raise Fault(CANNOT_BUILD(message, key, help=suggest(str(name), choices)))
    return choices[str(name)]
