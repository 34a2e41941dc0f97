"""A Gymnasium env as a Simulator of one agent."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium
from numpy.typing import NDArray

from shapewright.component import EnvSource
from shapewright.runtime import Outcome, Simulator, make_env, require_api
from shapewright.shapes import Specs
from shapewright_plugins.envs.spaces_impl import as_given, described, seen

_AGENT = "agent"


class GymnasiumSimulator(Simulator):
    def __init__(self, source: EnvSource) -> None:
        # Every value is checked here, with a better message than Gymnasium's own checker gives.
        self.env = make_env(source, partial(gymnasium.make, disable_env_checker=True))
        require_api(self.env, "Gymnasium's API", "action_space", without="possible_agents")

    @property
    def agents(self) -> Sequence[str]:
        return [_AGENT]

    def spaces(self, agent: str) -> Specs:
        return described(self.env.observation_space, self.env.action_space)

    def reset(self, seed: int | None) -> Outcome:
        observation, info = self.unpacked(self.env.reset(seed=seed), "reset", 2)
        return Outcome({_AGENT: seen(observation, info)}, [_AGENT])

    def step(self, actions: Mapping[str, NDArray[Any]]) -> Outcome:
        action = as_given(actions[_AGENT], self.env.action_space)
        observation, *results, info = self.unpacked(self.env.step(action), "step", 5)
        return Outcome({_AGENT: seen(observation, info)}, [_AGENT], *({_AGENT: r} for r in results))

    def close(self) -> None:
        self.env.close()
