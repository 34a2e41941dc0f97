"""PettingZoo's two APIs as Simulators."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import pettingzoo
from numpy.typing import NDArray
from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from pettingzoo.utils.wrappers.assert_out_of_bounds import AssertOutOfBoundsWrapper
from pettingzoo.utils.wrappers.order_enforcing import OrderEnforcingWrapper

from shapewright.component import EnvSource
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.shapes import Specs
from shapewright.simulation import Registry, Simulator, TimeStep, make_env, require_api
from shapewright.simulation.making import WrongLibraryError, missing_package, require_seeding
from shapewright.simulation.simulator import ExternalEnvSimulator
from shapewright_plugins.envs.spaces_impl import AgentSpaces

_STOCK = ("pettingzoo.", "mpe2.")
"""Their envs draw only from generators of their own, and change nothing when observed."""
_TURNS = "set `env.turn_based: true` for an AEC env, and leave it out for a parallel one"


def simulator(source: EnvSource, env: Any = None) -> Simulator:
    is_stock = False
    if env is None:
        env = make_env(source, partial(_registry, turn_based=source.turn_based))
        is_stock = bool(source.id) and type(env.unwrapped).__module__.startswith(_STOCK)
    require_api(env, "PettingZoo's API", "possible_agents", without="full_action_spec")
    if source.turn_based:
        require_api(env, "PettingZoo's AEC API", "agent_iter", fix=_TURNS)
        return TurnSimulator(env, is_stock=is_stock)
    require_api(env, "PettingZoo's parallel API", "step", without="agent_iter", fix=_TURNS)
    if is_stock and type(env) is aec_to_parallel_wrapper:
        _streamline(env)
    return ParallelSimulator(env, is_stock=is_stock)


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


class _Zoo(ExternalEnvSimulator):
    def __init__(self, env: Any, *, is_stock: bool) -> None:
        self.env, self.has_own_generator = env, is_stock
        require_seeding(env)
        try:
            self._spaces = {
                agent: AgentSpaces(env.observation_space(agent), env.action_space(agent))
                for agent in env.possible_agents
            }
        except (AttributeError, KeyError, TypeError) as error:
            message = f"the env does not give each agent's spaces: {type(error).__name__}: {error}"
            fix = "define the methods `observation_space(agent)` and `action_space(agent)`"
            raise Fault(CANNOT_BUILD(message, "env.target", help=fix)) from error

    @property
    def agents(self) -> Sequence[str]:
        return list(self._spaces)

    def spaces(self, agent: str) -> Specs:
        return self._spaces[agent].specs()

    def state(self) -> Any:
        try:
            return self.env.state()
        except NotImplementedError:
            return None

    def picture(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _seen(self, observations: Mapping[str, Any], infos: Mapping[str, Any]) -> dict[str, Any]:
        return {
            agent: spaces.seen(observations[agent], infos.get(agent))
            for agent, spaces in self._spaces.items()
            if agent in observations
        }


class ParallelSimulator(_Zoo):
    """A PettingZoo env in which all agents act at once."""

    def reset(self, seed: int | None) -> TimeStep:
        result = self.unpacked(self.env.reset(seed=seed), "reset", 2, by_agent=True)
        require_api(self.env, "PettingZoo's API", "agents", fix="set `self.agents` in `reset`")
        return self.shown(*result)

    def step(self, actions: Mapping[str, NDArray[Any]]) -> TimeStep:
        result = self.env.step(self.sent(actions))
        observations, *results, infos = self.unpacked(result, "step", 5, by_agent=True)
        return TimeStep(self._seen(observations, infos), self.env.agents, *results)

    def shown(self, observations: Any, infos: Any) -> TimeStep:
        return TimeStep(self._seen(observations or {}, infos or {}), self.env.agents)

    def sent(self, actions: Mapping[str, NDArray[Any]]) -> Any:
        return {agent: self._spaces[agent].sent(action) for agent, action in actions.items()}


class TurnSimulator(_Zoo):
    """A PettingZoo env in which agents take turns.

    A step is one move. Every agent is shown what follows it, and paid what it brings.
    """

    def reset(self, seed: int | None) -> TimeStep:
        self.env.reset(seed=seed)
        return self.shown(None, None)

    def shown(self, observations: Any, infos: Any) -> TimeStep:
        return TimeStep(self._all_seen(), self.env.agents, acting=[self.env.agent_selection])

    def sent(self, actions: Mapping[str, NDArray[Any]]) -> Any:
        ((agent, action),) = actions.items()
        return self._spaces[agent].sent(action)

    def step(self, actions: Mapping[str, NDArray[Any]]) -> TimeStep:
        env = self.env
        env.step(self.sent(actions))
        seen = self._all_seen()
        rewards, ends, cuts = dict(env.rewards), dict(env.terminations), dict(env.truncations)
        # The API has an agent that is done make one more, empty move. That is no frame.
        for _ in range(len(env.agents)):
            turn = env.agent_selection
            if not env.agents or not (env.terminations[turn] or env.truncations[turn]):
                break
            env.step(None)
            seen |= self._all_seen()  # a mask may be shown only to whoever is on turn
        return TimeStep(seen, env.agents, rewards, ends, cuts, [env.agent_selection])

    def _all_seen(self) -> dict[str, Any]:
        return self._seen({a: self.env.observe(a) for a in self.env.agents}, self.env.infos)
