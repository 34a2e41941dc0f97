"""Sets JAX up, and builds the JaxMARL env that a config names."""

import io
import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from shapewright import simulation
from shapewright.component import EnvSource
from shapewright.diagnostics import Fault, suggest
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.simulation import Registry, Simulator

_CACHE_BYTES = 2**29
_KEPT_PROGRAMS = 16
_BRAX_IDS = ("ant_4x2", "halfcheetah_6x1", "hopper_3x1", "humanoid_9|8", "walker2d_2x3")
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
        _refuse_own_step(env)
        program = Program(env)
    if is_stock:
        _programs[key] = program
        if len(_programs) > _KEPT_PROGRAMS:
            del _programs[next(iter(_programs))]
    return JaxMarlSimulator(source, program)


def _refuse_own_step(env: Any) -> None:
    """Raises a Fault for a class that changes only `step`, since that method is never called."""
    owner = next(c for c in type(env).__mro__ if c is object or {"step", "step_env"} & set(vars(c)))
    if "step" in vars(owner) and "step_env" not in vars(owner):
        message = f"`{owner.__name__}` overrides `step`, but a run calls `step_env`"
        fix = "override `step_env` instead. Episodes are logged without JaxMARL's `LogWrapper`"
        raise Fault(CANNOT_BUILD(message, "env.wrappers", "env.target", help=fix))


def _configure_jax() -> None:
    """Keeps JAX off the GPU, and caches what it compiles, unless the user has set otherwise."""
    platforms = os.environ.setdefault("JAX_PLATFORMS", "cpu")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # by default it takes 75%
    try:
        import jax
    except ModuleNotFoundError as error:
        raise simulation.missing_package("jax", "jaxmarl", "env.library") from error
    if jax.config.jax_platforms is None:  # the user's script has imported JAX already
        jax.config.update("jax_platforms", platforms)
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # each result is read at once
    if not jax.config.jax_compilation_cache_dir and (folder := simulation.private_cache("jax")):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    with suppress(ModuleNotFoundError), simulation.printing_to(io.StringIO()):
        import jaxmarl  # noqa: F401 - it resets the streams, and then prints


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
        if env_id in _BRAX_IDS:
            args.setdefault("auto_reset", False)  # or the final observation is lost
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return jaxmarl.make(env_id, **args)

    return make


def _named(choices: Mapping[str, Any], argument: str, name: Any) -> Any:
    if str(name) not in choices:
        message, key = f"JaxMARL has no `{argument}` called `{name}`", f"env.args.{argument}"
        raise Fault(CANNOT_BUILD(message, key, help=suggest(str(name), choices)))
    return choices[str(name)]
