"""Builds a Gymnasium env, and chooses its Simulator by the number of agents."""

import re
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
from gymnasium.spaces import Tuple

from shapewright.component import EnvSource
from shapewright.simulation import Registry, Simulator, make_env, require_api, require_seeding
from shapewright_plugins.envs.base import import_registry, is_stock_env, retry_after_reset
from shapewright_plugins.envs.gymnasium.options import PACKAGES, package_of
from shapewright_plugins.envs.gymnasium.single import SingleAgentSimulator
from shapewright_plugins.envs.gymnasium.tuples import TupleSimulator


def simulator(source: EnvSource, env: Any = None) -> Simulator:
    """Returns a simulator of the user's `env`, or of a new env if `env` is None."""
    is_external = env is not None
    env = env if is_external else make_env(source, _registry)
    require_api(env, "Gymnasium's API", "reset", without="possible_agents")
    require_api(env, "Gymnasium's API for one env", "step", without="single_action_space")
    require_api(env, "Gymnasium's API", "step", without="full_action_spec")
    require_seeding(env)
    with suppress(AttributeError):
        retry_after_reset(env, lambda: (env.observation_space.shape, env.action_space.shape))
    for name in ("action_space", "observation_space"):
        require_api(env, "Gymnasium's API", name, fix="set it in `__init__`, or fix `env.library`")
    obs, actions = env.observation_space, env.action_space
    if isinstance(obs, Tuple) and isinstance(actions, Tuple) and len(obs) == len(actions):
        return TupleSimulator(source, env, is_external=is_external)
    is_stock = is_stock_env(source, env, "gymnasium.")
    return SingleAgentSimulator(source, env, is_stock=is_stock, is_external=is_external)


def _registry(env_id: str) -> Registry:
    """Returns Gymnasium's registry. An id such as `my_envs:Maze-v0` names the module to import."""
    package = env_id.partition(":")[0] if ":" in env_id else package_of(env_id)
    if package and package in PACKAGES.values():
        import_registry(package)
    ids = [env_id] if ":" in env_id else list(gymnasium.registry)
    entry_point = str(getattr(gymnasium.registry.get(env_id), "entry_point", ""))
    family = re.search(r"envs\.(\w+)", entry_point)
    install = f"'gymnasium[{family[1].replace('_', '-')}]'" if family else "the env's package"
    # Every value is checked anyway, with a better message than Gymnasium's own checker gives.
    return Registry(ids, partial(gymnasium.make, disable_env_checker=True), install)
