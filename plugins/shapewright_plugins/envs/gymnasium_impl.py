"""A Gymnasium env as a Simulator of one agent."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium
from numpy.typing import NDArray

from shapewright.component import EnvSource
from shapewright.shapes import Specs
from shapewright.simulation import Registry, TimeStep, make_env, require_api
from shapewright.simulation.making import require_seeding
from shapewright.simulation.simulator import ExternalEnvSimulator
from shapewright_plugins.envs.spaces_impl import AgentSpaces

_AGENT = "agent"


def _registry(name: str) -> Registry:
    """An id may name a module that registers it: `my_envs:Maze-v0`."""
    ids = [name] if ":" in name else list(gymnasium.registry)
    family = re.search(
        r"envs\.(\w+)", str(getattr(gymnasium.registry.get(name), "entry_point", ""))
    )
    install = f"'gymnasium[{family[1].replace('_', '-')}]'" if family else "the env's package"
    # Every value is checked anyway, with a better message than Gymnasium's own checker gives.
    return Registry(ids, partial(gymnasium.make, disable_env_checker=True), install)


class GymnasiumSimulator(ExternalEnvSimulator):
    """A Gymnasium env, whose one agent makes up the group."""

    def __init__(self, source: EnvSource, env: Any = None) -> None:
        self.env = env = make_env(source, _registry) if env is None else env
        require_api(env, "Gymnasium's API", "action_space", without="possible_agents")
        require_api(env, "Gymnasium's API for one env", "step", without="single_action_space")
        require_api(env, "Gymnasium's API", "observation_space", without="full_action_spec")
        require_seeding(env)
        if source.id:
            self.has_own_generator = type(env.unwrapped).__module__.startswith("gymnasium.")
        self._spaces = AgentSpaces(env.observation_space, env.action_space)

    @property
    def agents(self) -> Sequence[str]:
        return [_AGENT]

    def spaces(self, agent: str) -> Specs:
        return self._spaces.specs()

    def reset(self, seed: int | None) -> TimeStep:
        return self.shown(*self.unpacked(self.env.reset(seed=seed), "reset", 2))

    def step(self, actions: Mapping[str, NDArray[Any]]) -> TimeStep:
        observation, *results, info = self.unpacked(self.env.step(self.sent(actions)), "step", 5)
        seen = {_AGENT: self._spaces.seen(observation, info)}
        return TimeStep(seen, [_AGENT], *({_AGENT: result} for result in results))

    def shown(self, observations: Any, infos: Any) -> TimeStep:
        return TimeStep({_AGENT: self._spaces.seen(observations, infos)}, [_AGENT])

    def sent(self, actions: Mapping[str, NDArray[Any]]) -> Any:
        return self._spaces.sent(actions[_AGENT])

    def picture(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
