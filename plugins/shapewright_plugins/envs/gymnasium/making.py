"""Makes a Gymnasium env, and presents one of a single agent as a Simulator."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium
from numpy.typing import NDArray

from shapewright.component import EnvSource
from shapewright.envs.making import missing_package, require_seeding
from shapewright.shapes import Specs
from shapewright.simulation import Registry, Simulator, TimeStep, make_env, require_api
from shapewright_plugins.envs.base import (
    PlainSimulator,
    is_librarys_own,
    is_set,
    with_spaces,
)
from shapewright_plugins.envs.gymnasium.options import PACKAGES, package_of
from shapewright_plugins.envs.gymnasium.tuples import TupleSimulator, has_several_agents

_AGENT = "agent"


def simulator(source: EnvSource, env: Any = None) -> Simulator:
    """Returns the simulator of a new env or, if one is given, of the user's own."""
    is_lent = env is not None
    env = env if is_lent else make_env(source, _registry)
    require_api(env, "Gymnasium's API", "reset", without="possible_agents")
    require_api(env, "Gymnasium's API for one env", "step", without="single_action_space")
    require_api(env, "Gymnasium's API", "step", without="full_action_spec")
    require_seeding(env)
    with suppress(AttributeError):
        with_spaces(env, lambda: (env.observation_space.shape, env.action_space.shape))
    for name in ("action_space", "observation_space"):
        require_api(env, "Gymnasium's API", name, fix="set it in `__init__`, or mend `env.library`")
    kind = TupleSimulator if has_several_agents(env) else GymnasiumSimulator
    return kind(source, env, is_lent=is_lent)


def _registry(name: str) -> Registry:
    """An id may name a module that registers it: `my_envs:Maze-v0`."""
    package = name.partition(":")[0] if ":" in name else package_of(name)
    if package and package in PACKAGES.values():
        try:
            import_module(package)
        except ModuleNotFoundError as error:
            raise missing_package(str(error.name), package, "env.id") from error
    ids = [name] if ":" in name else list(gymnasium.registry)
    family = re.search(
        r"envs\.(\w+)", str(getattr(gymnasium.registry.get(name), "entry_point", ""))
    )
    install = f"'gymnasium[{family[1].replace('_', '-')}]'" if family else "the env's package"
    # Every value is checked anyway, with a better message than Gymnasium's own checker gives.
    return Registry(ids, partial(gymnasium.make, disable_env_checker=True), install)


class GymnasiumSimulator(PlainSimulator):
    """A Gymnasium env, whose one agent makes up the group."""

    def __init__(self, source: EnvSource, env: Any, *, is_lent: bool) -> None:
        is_stock = is_librarys_own(source, env, "gymnasium.")
        super().__init__(source, env, is_stock=is_stock, is_lent=is_lent)
        self._spaces = self._agent_spaces(_AGENT, env.observation_space, env.action_space)

    @property
    def agents(self) -> Sequence[str]:
        return [_AGENT]

    def spaces(self, agent: str) -> Specs:
        return self._spaces.specs()

    def step(self, actions: Mapping[str, NDArray[Any]]) -> TimeStep:
        resets = self._resets.count
        observation, *results, info = self.unpacked(self.env.step(self.sent(actions)), "step", 5)
        return self._after(observation, results, info, resets)._replace(infos={_AGENT: info})

    def _after(self, observation: Any, results: Sequence[Any], info: Any, resets: int) -> TimeStep:
        reward, *flags = ({_AGENT: result} for result in results)
        by_agent = (reward, *self._at_time_limit(*flags))
        terminated, truncated = (is_set(each[_AGENT]) for each in by_agent[1:])
        if terminated or truncated:
            has_reset = self._has_reset_itself(resets)
            observation = self._last_observation(observation, info, has_reset=has_reset)
            if observation is None:
                return TimeStep({}, [], *by_agent)
            if has_reset:  # any mask is the next episode's
                return TimeStep(self._seen(observation, None, may_act=False), [], *by_agent)
        return TimeStep(self._seen(observation, info, may_act=not terminated), [_AGENT], *by_agent)

    def shown(self, observations: Any, infos: Any) -> TimeStep:
        return TimeStep(self._seen(observations, infos, may_act=True), [_AGENT])

    def sent(self, actions: Mapping[str, NDArray[Any]]) -> Any:
        return self._spaces.sent(actions[_AGENT])

    def _seen(self, observation: Any, info: Any, *, may_act: bool) -> dict[str, Any]:
        seen = self._spaces.seen(observation, info)
        if self._mask_method and may_act:
            seen = self._with_mask(seen, self._mask_method())
        return {_AGENT: seen}
