"""Builds a PettingZoo env, and chooses the Simulator for its API."""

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
from shapewright.simulation import Registry, Simulator, WrongLibraryError, make_env, require_api
from shapewright_plugins.envs.base import import_package, is_stock_env, retry_after_reset
from shapewright_plugins.envs.pettingzoo.parallel import ParallelSimulator
from shapewright_plugins.envs.pettingzoo.turns import TurnSimulator

_STOCK_PACKAGES = ("pettingzoo.", "mpe2.")
"""These packages' envs use no global random generator, and observing them has no side effect."""
_API_FIX = "set `env.turn_based: true` for an AEC env, and leave it out for a parallel one"


def simulator(source: EnvSource, env: Any = None) -> Simulator:
    """Returns a simulator of the user's `env`, or of a new env if `env` is None."""
    is_external = env is not None
    env = env if is_external else make_env(source, partial(_registry, turn_based=source.turn_based))
    is_stock = is_stock_env(source, env, *_STOCK_PACKAGES)
    if isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv):
        simulation.require_seeding(env)
        with suppress(AttributeError):
            retry_after_reset(env, lambda: env.possible_agents)
    require_api(env, "PettingZoo's API", "possible_agents", without="full_action_spec")
    if source.turn_based:
        require_api(env, "PettingZoo's AEC API", "agent_iter", fix=_API_FIX)
        return TurnSimulator(source, env, is_stock=is_stock, is_external=is_external)
    require_api(env, "PettingZoo's parallel API", "step", without="agent_iter", fix=_API_FIX)
    if is_stock and not is_external and type(env) is aec_to_parallel_wrapper:
        _streamline(env)
    return ParallelSimulator(source, env, is_stock=is_stock, is_external=is_external)


def _streamline(env: Any) -> None:
    """Removes redundant work from a converted AEC env. That work takes up to half of a step."""
    # These wrappers repeat our own checks, and slow down every attribute lookup.
    while type(env.aec_env) in (OrderEnforcingWrapper, AssertOutOfBoundsWrapper):
        env.aec_env = env.aec_env.env
    # The converter computes an observation before each agent's move, and discards it.
    env.aec_env.last = partial(env.aec_env.last, observe=False)


def _registry(name: str, *, turn_based: bool) -> Registry:
    family = name.partition("/")[0]
    if family == "mpe":
        import_package("mpe2", "env.id")
    ids = pettingzoo.aec_registry if turn_based else pettingzoo.parallel_registry
    if name not in ids and name in pettingzoo.aec_registry:
        raise WrongLibraryError(CANNOT_BUILD(f"`{name}` is turn-based", "env.id", help=_API_FIX))
    make = partial(pettingzoo.make, "aec" if turn_based else "parallel")
    return Registry(list(ids), make, f"'pettingzoo[{family}]'")
