"""Builds a PettingZoo env, and wraps it in the simulator for its API."""

from contextlib import suppress
from functools import partial
from typing import Any

import pettingzoo
from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from pettingzoo.utils.wrappers.assert_out_of_bounds import AssertOutOfBoundsWrapper
from pettingzoo.utils.wrappers.order_enforcing import OrderEnforcingWrapper

from shapewright import simulation
from shapewright.component import EnvSource
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.simulation import Registry, Simulator, WrongLibraryError, require_api
from shapewright_plugins.envs import base
from shapewright_plugins.envs.pettingzoo.parallel import ParallelSimulator
from shapewright_plugins.envs.pettingzoo.turns import OpenSpielSimulator, TurnSimulator

_STOCK_PACKAGES = ("pettingzoo.", "mpe2.")
"""Module prefixes of envs known to use no global RNG, and to observe without side effects."""
_API_FIX = "set `env.turn_based: true` for an AEC env, and leave it out for a parallel one"


def simulator(source: EnvSource, env: Any = None) -> Simulator:
    """Wraps `env` as a Simulator. If `env` is None, builds the env that `source` describes."""
    is_external = env is not None
    registry = partial(_registry, turn_based=source.turn_based)
    env = env if is_external else simulation.make_env(source, registry)
    is_stock = base.is_stock_env(source, env, *_STOCK_PACKAGES)
    if isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv):
        simulation.require_seeding(env)
        with suppress(AttributeError):
            base.retry_after_reset(env, lambda: env.possible_agents)
    require_api(env, "PettingZoo's API", "possible_agents", without="full_action_spec")
    if source.turn_based:
        require_api(env, "PettingZoo's AEC API", "agent_iter", fix=_API_FIX)
        classes = type(getattr(env, "unwrapped", env)).__mro__
        is_openspiel = any(cls.__name__ == "OpenSpielCompatibilityV0" for cls in classes)
        kind = OpenSpielSimulator if is_openspiel else TurnSimulator
        return kind(source, env, is_stock=is_stock, is_external=is_external)
    require_api(env, "PettingZoo's parallel API", "step", without="agent_iter", fix=_API_FIX)
    if is_stock and not is_external and type(env) is aec_to_parallel_wrapper:
        _streamline(env)
    return ParallelSimulator(source, env, is_stock=is_stock, is_external=is_external)


def _streamline(env: Any) -> None:
    """Speeds up PettingZoo's AEC-to-parallel wrapper in place, by removing redundant work."""
    # These wrappers repeat our own checks, and slow down every attribute lookup.
    while type(env.aec_env) in (OrderEnforcingWrapper, AssertOutOfBoundsWrapper):
        env.aec_env = env.aec_env.env
    # The converter computes an observation before each agent's move, and discards it.
    env.aec_env.last = partial(env.aec_env.last, observe=False)


def _registry(name: str, *, turn_based: bool) -> Registry:
    family = name.partition("/")[0]
    if family == "mpe":
        base.import_package("mpe2", "env.id")
    ids = pettingzoo.aec_registry if turn_based else pettingzoo.parallel_registry
    if name not in ids and name in pettingzoo.aec_registry:
        raise WrongLibraryError(CANNOT_BUILD(f"`{name}` is turn-based", "env.id", help=_API_FIX))
    make = partial(pettingzoo.make, "aec" if turn_based else "parallel")
    return Registry(list(ids), make, f"'pettingzoo[{family}]'")
