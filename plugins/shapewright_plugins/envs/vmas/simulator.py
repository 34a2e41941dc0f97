"""A VMAS scenario as one batch of envs."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray

from shapewright import simulation
from shapewright.component import EnvSource
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.runtime import as_numpy
from shapewright.shapes import Specs
from shapewright.simulation import DeviceSimulator, Registry, TimeStep
from shapewright_plugins.envs.base import import_package
from shapewright_plugins.envs.spaces import AgentSpaces


class VmasSimulator(DeviceSimulator):
    """A batch of VMAS envs. `env.args` go to `vmas.make_env`, and from there to the scenario."""

    def __init__(self, source: EnvSource) -> None:
        with redirect_stderr(io.StringIO()):  # the old `gym` prints a notice when imported
            vmas = import_package("vmas", "env.library")
        self.envs = source.envs
        self._global_rng = vmas.simulator.environment.Environment.vmas_random_state
        self._rng = list(self._global_rng)
        make = partial(_make_batch, partial(vmas.make_env, device=source.device), self.envs)
        with self._own_rng():
            if source.id:
                names = [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios]
                self.env = simulation.make_env(source, lambda _: Registry(names, make, "vmas"))
            else:
                bare = source.model_copy(update={"args": {}, "wrappers": ()})
                scenario, args = simulation.make_env(bare), simulation.resolved(source).args
                simulation.require_api(scenario, "the API of a VMAS scenario", "make_world")
                self.env = simulation.wrapped(make(scenario, **args), source)
        observations, actions = self.env.observation_space, self.env.action_space
        self._spaces = {
            name: AgentSpaces(_to_gymnasium(observations[name]), _to_gymnasium(actions[name]))
            for name in (agent.name for agent in self.env.agents)
        }

    @property
    def agents(self) -> Sequence[str]:
        return list(self._spaces)

    def spaces(self, agent: str) -> Specs:
        return self._spaces[agent].specs()

    def reset(self, seed: int | None) -> TimeStep:
        with self._own_rng():
            return TimeStep(self._read(as_numpy(self.env.reset(seed=seed))), self.agents)

    def reset_some(self, reset_mask: NDArray[Any]) -> TimeStep:
        *others, last = np.flatnonzero(reset_mask).tolist()
        with self._own_rng():
            for index in others:
                self.env.reset_at(index, return_observations=False)
            return TimeStep(self._read(as_numpy(self.env.reset_at(last))), self.agents)

    def step(self, actions: Mapping[str, NDArray[Any]]) -> TimeStep:
        tensors = {agent: torch.from_numpy(action) for agent, action in actions.items()}
        *values, infos = self.step_tensors(tensors)  # few infos are read, so they stay tensors
        return TimeStep(*map(as_numpy, values))._replace(infos=infos)

    def step_tensors(self, actions: Mapping[str, Any]) -> TimeStep:
        with self._own_rng():
            obs, rewards, *flags, infos = self.env.step(dict(actions))
        terminated, truncated = (dict.fromkeys(self._spaces, flag) for flag in flags)
        return TimeStep(self._read(obs), self.agents, rewards, terminated, truncated, infos=infos)

    def render(self) -> Any:
        return self.env.render(mode="rgb_array")

    def close(self) -> None:
        """Does nothing, since VMAS holds only tensors."""

    def _read(self, observations: Mapping[str, Any]) -> dict[str, Any]:
        return {agent: self._spaces[agent].read(obs) for agent, obs in observations.items()}

    @contextmanager
    def _own_rng(self) -> Iterator[None]:
        """Swaps in this batch's random state, since VMAS keeps one state for the whole process."""
        self._global_rng[:] = self._rng
        try:
            yield
        finally:
            self._rng = list(self._global_rng)


def _make_batch(make: Any, envs: int, scenario: Any, **args: Any) -> Any:
    """Builds the envs. Raises an error for an unknown argument, of which VMAS only warns."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        env = make(scenario, envs, dict_spaces=True, terminated_truncated=True, **args)
    for text in (str(warning.message) for warning in caught):
        if "not used by the scenario" in text:
            name = next(name for name in args if f"'{name}':" in text)
            raise Fault(CANNOT_BUILD(f"the scenario has no argument `{name}`", f"env.args.{name}"))
    return env


def _to_gymnasium(space: Any) -> Any:
    match type(space).__name__:
        case "Dict":
            return spaces.Dict({name: _to_gymnasium(sub) for name, sub in space.items()})
        case "Discrete":
            return spaces.Discrete(space.n)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(space.nvec)
    return spaces.Box(space.low, space.high, dtype=space.dtype)
