"""PettingZoo's parallel API as a Simulator."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pettingzoo
from numpy.typing import NDArray

from shapewright.component import EnvSource
from shapewright.runtime import Outcome, Simulator, make_env, require_api
from shapewright.shapes import Specs
from shapewright_plugins.envs.spaces_impl import as_given, described, seen


class ParallelSimulator(Simulator):
    def __init__(self, source: EnvSource) -> None:
        self.env = make_env(source, partial(pettingzoo.make, "parallel"))
        require_api(self.env, "PettingZoo's parallel API", "possible_agents", without="agent_iter")
        self._action_spaces = {agent: self.env.action_space(agent) for agent in self.agents}

    @property
    def agents(self) -> Sequence[str]:
        return list(self.env.possible_agents)

    def spaces(self, agent: str) -> Specs:
        return described(self.env.observation_space(agent), self._action_spaces[agent])

    def reset(self, seed: int | None) -> Outcome:
        observations, infos = self.unpacked(self.env.reset(seed=seed), "reset", 2)
        return Outcome(_seen(observations, infos), self.env.agents)

    def step(self, actions: Mapping[str, NDArray[Any]]) -> Outcome:
        given = {agent: as_given(a, self._action_spaces[agent]) for agent, a in actions.items()}
        observations, *results, infos = self.unpacked(self.env.step(given), "step", 5)
        return Outcome(_seen(observations, infos), self.env.agents, *results)

    def state(self) -> Any:
        try:
            return self.env.state()
        except NotImplementedError:
            return None

    def close(self) -> None:
        self.env.close()


def _seen(observations: Mapping[str, Any], infos: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    return {agent: seen(value, infos.get(agent)) for agent, value in observations.items()}
