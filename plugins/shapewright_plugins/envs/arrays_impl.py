"""Makes a user's env that steps its whole batch at once."""

from shapewright.component import EnvSource
from shapewright.simulation import make_env, require_api
from shapewright.simulation.arrays import ArrayEnv


def array_env(source: EnvSource) -> ArrayEnv:
    """Calls the `target` with `num_envs`, which may be smaller in an evaluation or a film."""
    args = {**source.args, "num_envs": source.envs}
    env: ArrayEnv = make_env(source.model_copy(update={"args": args}))
    for method in ("reset", "step"):
        require_api(env, "the interface of `arrays`", method, without="observation_space")
    return env
