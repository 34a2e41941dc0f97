"""A VMAS scenario as one batch of envs."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from numpy.typing import NDArray

from shapewright.backend.tensors import as_numpy
from shapewright.component import EnvSource
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.envs.making import missing_package, resolved, wrapped
from shapewright.envs.simulator import DeviceSimulator
from shapewright.shapes import Specs
from shapewright.simulation import Registry, TimeStep, make_env, require_api
from shapewright_plugins.envs.spaces import AgentSpaces


class VmasSimulator(DeviceSimulator):
    """A batch of VMAS envs.

    `env.args` go to `vmas.make_env`, which passes those it does not know to the scenario.
    """

    def __init__(self, source: EnvSource) -> None:
        try:
            with redirect_stderr(io.StringIO()):  # the old `gym` prints a notice when imported
                import vmas
                from vmas.simulator.environment.environment import Environment
        except ModuleNotFoundError as error:
            raise missing_package(str(error.name), "vmas", "env.library") from error
        self.envs = source.envs
        self._shared = Environment.vmas_random_state
        self._random = list(self._shared)
        make = partial(_made, partial(vmas.make_env, device=source.device), self.envs)
        with self._own_randomness():
            if source.id:
                names = [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios]
                self.env = make_env(source, lambda _: Registry(names, make, "vmas"))
            else:
                scenario = make_env(source.model_copy(update={"args": {}, "wrappers": ()}))
                require_api(scenario, "the API of a VMAS scenario", "make_world")
                self.env = wrapped(make(scenario, **resolved(source).args), source)
        observations, actions = self.env.observation_space, self.env.action_space
        self._spaces = {
            name: AgentSpaces(_modern(observations[name]), _modern(actions[name]))
            for name in (agent.name for agent in self.env.agents)
        }

    @property
    def agents(self) -> Sequence[str]:
        return list(self._spaces)

    def spaces(self, agent: str) -> Specs:
        return self._spaces[agent].specs()

    def reset(self, seed: int | None) -> TimeStep:
        with self._own_randomness():
            return TimeStep(self._seen(as_numpy(self.env.reset(seed=seed))), self.agents)

    def reset_some(self, chosen: NDArray[Any]) -> TimeStep:
        *others, last = np.flatnonzero(chosen).tolist()
        with self._own_randomness():
            for index in others:
                self.env.reset_at(index, return_observations=False)
            return TimeStep(self._seen(as_numpy(self.env.reset_at(last))), self.agents)

    def step(self, actions: Mapping[str, NDArray[Any]]) -> TimeStep:
        sent = {agent: torch.from_numpy(action) for agent, action in actions.items()}
        *values, infos = self.step_tensors(sent)  # of which few are ever read
        return TimeStep(*map(as_numpy, values))._replace(infos=infos)

    def step_tensors(self, actions: Mapping[str, Any]) -> TimeStep:
        with self._own_randomness():
            observations, rewards, *flags, infos = self.env.step(dict(actions))
        ended, cut = (dict.fromkeys(self._spaces, flag) for flag in flags)
        return TimeStep(self._seen(observations), self.agents, rewards, ended, cut, infos=infos)

    def picture(self) -> Any:
        return self.env.render(mode="rgb_array")

    def close(self) -> None:
        """VMAS holds nothing but tensors."""

    def _seen(self, observations: Mapping[str, Any]) -> dict[str, Any]:
        return {a: self._spaces[a].seen(value) for a, value in observations.items()}

    @contextmanager
    def _own_randomness(self) -> Iterator[None]:
        """All VMAS envs of a process draw from one state, so seeding one would reseed the rest."""
        self._shared[:] = self._random
        try:
            yield
        finally:
            self._random = list(self._shared)


def _made(make: Any, envs: int, scenario: Any, **args: Any) -> Any:
    """VMAS only warns of an argument that the scenario does not take."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        env = make(scenario, envs, dict_spaces=True, terminated_truncated=True, **args)
    for text in (str(warning.message) for warning in caught):
        if "not used by the scenario" in text:
            name = next(name for name in args if f"'{name}':" in text)
            raise Fault(CANNOT_BUILD(f"the scenario has no argument `{name}`", f"env.args.{name}"))
    return env


def _modern(space: Any) -> Any:
    """VMAS describes itself in the spaces of the old `gym`."""
    match type(space).__name__:
        case "Dict":
            return gymnasium.spaces.Dict({name: _modern(own) for name, own in space.items()})
        case "Discrete":
            return gymnasium.spaces.Discrete(space.n)
        case "MultiDiscrete":
            return gymnasium.spaces.MultiDiscrete(space.nvec)
    return gymnasium.spaces.Box(space.low, space.high, dtype=space.dtype)
