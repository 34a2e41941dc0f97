"""The base class of twins, and the decorator that compiles their rules."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from shapewright.component import EnvSource
from shapewright.simulation import resolved
from shapewright_plugins.envs.pettingzoo.simulators import simulator

Array = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compiles `function` with Numba on first use, and caches the result on disk.

    Numba's cache tracks only the function's own file, so do not call into another file.
    """
    dispatcher = numba.njit(error_model="numpy", forceinline=True)(function)
    with suppress(RuntimeError):  # there is no folder to write to
        dispatcher.enable_caching()
    return cast(F, dispatcher)


class Twin(ABC):
    """An `ArrayEnv` whose rules work on `[env, agent]` arrays, in the original's order of agents.

    A subclass allocates `observations`, `state` and `actions`. An agent with a narrower
    observation or action uses the start of its row.
    """

    observations: Array
    state: Array
    actions: Array

    def __init__(self, source: EnvSource, groups: Mapping[str, Sequence[str]]) -> None:
        with closing(simulator(source)) as original:
            self.agents, spaces = list(original.agents), original.spaces
            signature = inspect.signature(type(cast(Any, original).env.unwrapped))
        arguments = signature.bind(**resolved(source).args)
        arguments.apply_defaults()
        self.envs = source.envs
        self.generators = [np.random.default_rng() for _ in range(self.envs)]
        self.rewards = np.zeros((self.envs, len(self.agents)))
        self.terminated, self.truncated = np.zeros((2, *self.rewards.shape), bool)
        self.allocate(SimpleNamespace(**arguments.arguments))
        self._indices = {g: _index([*map(self.agents.index, names)]) for g, names in groups.items()}
        self._widths = {g: spaces(names[0])["observation"].shape[0] for g, names in groups.items()}

    @abstractmethod
    def allocate(self, args: SimpleNamespace) -> None:
        """Allocates the arrays, given all arguments of the original env, including its defaults."""

    @abstractmethod
    def restart(self, envs: Array) -> None:
        """Starts an episode in the envs with these indices, and writes observations and state."""

    @abstractmethod
    def advance(self) -> None:
        """Applies `actions` in every env, and writes observations, state, rewards and flags."""

    def reset(self, reset_mask: Array, seeds: Sequence[int] | None) -> dict[str, Array]:
        envs = np.flatnonzero(reset_mask)
        if seeds is not None:
            for env in envs.tolist():
                self.seed(env, seeds[env])
        self.restart(envs)
        return self._obs_and_state()

    def seed(self, env: int, seed: int) -> None:
        self.generators[env] = np.random.default_rng(seed)

    def step(self, actions: Mapping[str, Array]) -> dict[str, Array]:
        for group, indices in self._indices.items():
            self.actions[:, indices, *map(slice, actions[group].shape[2:])] = actions[group]
        self.advance()
        result = self._obs_and_state()
        for group, indices in self._indices.items():
            result[f"{group}.reward"] = self.rewards[:, indices]
            result[f"{group}.terminated"] = self.terminated[:, indices]
            result[f"{group}.truncated"] = self.truncated[:, indices]
        return result

    def _obs_and_state(self) -> dict[str, Array]:
        return {"state": self.state} | {
            f"{group}.observation": self.observations[:, indices, : self._widths[group]]
            for group, indices in self._indices.items()
        }


def _index(indices: list[int]) -> slice | list[int]:
    """Returns a slice if the indices are consecutive, since slicing makes no copy."""
    first, last = indices[0], indices[-1]
    return slice(first, last + 1) if last - first < len(indices) else indices
