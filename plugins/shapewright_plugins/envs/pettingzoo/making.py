"""Makes a PettingZoo env, and chooses the Simulator for its API."""

from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import pettingzoo
from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from pettingzoo.utils.wrappers.assert_out_of_bounds import AssertOutOfBoundsWrapper
from pettingzoo.utils.wrappers.order_enforcing import OrderEnforcingWrapper

from shapewright.component import EnvSource
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.envs.making import WrongLibraryError, missing_package, require_seeding
from shapewright.simulation import Registry, Simulator, make_env, require_api
from shapewright_plugins.envs.base import is_librarys_own, with_spaces
from shapewright_plugins.envs.pettingzoo.parallel import ParallelSimulator
from shapewright_plugins.envs.pettingzoo.turns import TurnSimulator

_STOCK = ("pettingzoo.", "mpe2.")
"""Their envs draw only from generators of their own, and change nothing when observed."""
_TURNS = "set `env.turn_based: true` for an AEC env, and leave it out for a parallel one"


def simulator(source: EnvSource, env: Any = None) -> Simulator:
    """Returns the simulator of a new env or, if one is given, of the user's own."""
    is_lent = env is not None
    env = env if is_lent else make_env(source, partial(_registry, turn_based=source.turn_based))
    is_stock = is_librarys_own(source, env, *_STOCK)
    if isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv):
        require_seeding(env)
        with suppress(AttributeError):
            with_spaces(env, lambda: env.possible_agents)
    require_api(env, "PettingZoo's API", "possible_agents", without="full_action_spec")
    if source.turn_based:
        require_api(env, "PettingZoo's AEC API", "agent_iter", fix=_TURNS)
        return TurnSimulator(source, env, is_stock=is_stock, is_lent=is_lent)
    require_api(env, "PettingZoo's parallel API", "step", without="agent_iter", fix=_TURNS)
    if is_stock and not is_lent and type(env) is aec_to_parallel_wrapper:
        _streamline(env)
    return ParallelSimulator(source, env, is_stock=is_stock, is_lent=is_lent)


def _streamline(env: Any) -> None:
    """Spares a converted AEC env work that changes nothing, and takes up to half of its time."""
    # Order and bounds are checked here too, and every attribute is looked up through these two.
    while type(env.aec_env) in (OrderEnforcingWrapper, AssertOutOfBoundsWrapper):
        env.aec_env = env.aec_env.env
    # Before each agent's move the converter has it observe, and throws the result away.
    env.aec_env.last = partial(env.aec_env.last, observe=False)


def _registry(name: str, *, turn_based: bool) -> Registry:
    family = name.partition("/")[0]
    if family == "mpe":
        try:
            import_module("mpe2")  # it registers its envs
        except ModuleNotFoundError as error:
            raise missing_package(str(error.name), "mpe2", "env.id") from error
    ids = pettingzoo.aec_registry if turn_based else pettingzoo.parallel_registry
    if name not in ids and name in pettingzoo.aec_registry:
        raise WrongLibraryError(CANNOT_BUILD(f"`{name}` is turn-based", "env.id", help=_TURNS))
    make = partial(pettingzoo.make, "aec" if turn_based else "parallel")
    return Registry(list(ids), make, f"'pettingzoo[{family}]'")
