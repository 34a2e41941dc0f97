"""Builds a user's env that steps a whole batch at once."""

import inspect

from shapewright.component import EnvSource
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.simulation import ArrayEnv, make_env, require_api

_METHODS = {"reset": ("chosen", "seeds"), "step": ("actions",)}


def array_env(source: EnvSource) -> ArrayEnv:
    """Builds the env by calling `env.target` with `env.args` and the batch size as `num_envs`."""
    args = {**source.args, "num_envs": source.envs}
    env: ArrayEnv = make_env(source.model_copy(update={"args": args}))
    for method, arguments in _METHODS.items():
        require_api(env, "the interface of `arrays`", method, without="observation_space")
        try:
            inspect.signature(getattr(env, method)).bind(*arguments)
        except TypeError as error:
            message = f"`{type(env).__name__}.{method}` cannot be called: {error}"
            fix = f"define it as `{method}(self, {', '.join(arguments)})`"
            raise Fault(CANNOT_BUILD(message, "env.target", help=fix)) from None
    return env
