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
from shapewright.simulation import Simulator, resolved
from shapewright_plugins.envs.gymnasium.simulators import simulator as gymnasium_simulator
from shapewright_plugins.envs.pettingzoo.simulators import simulator as pettingzoo_simulator

Array = NDArray[Any]
_Parts = dict[str, tuple[Array, tuple[Any, ...]]]
"""Maps a key such as `red.reward` to `(array, index)`, where `array[index]` is the key's value."""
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

    A subclass allocates `observations`, `state` and `actions`, and then writes all arrays in place.
    An agent with a narrower observation or action uses the start of its row.
    """

    observations: Array
    state: Array
    actions: Array

    def __init__(self, source: EnvSource, groups: Mapping[str, Sequence[str]]) -> None:
        with closing(self.make_original(source)) as original:
            self.agents, spaces = list(original.agents), original.spaces
        self.envs = source.envs
        self.generators = [np.random.default_rng() for _ in range(self.envs)]
        self.rewards = np.zeros((self.envs, len(self.agents)))
        self.terminated, self.truncated = np.zeros((2, *self.rewards.shape), bool)
        self.allocate(self.settings(source, cast(Any, original).env.unwrapped))
        self._indices = {g: _index([*map(self.agents.index, names)]) for g, names in groups.items()}
        observed: _Parts = {"state": (self.state, ())}
        results: _Parts = {}
        for group, indices in self._indices.items():
            width = spaces(groups[group][0])["observation"].shape[0]
            observed[f"{group}.observation"] = self.observations, np.s_[:, indices, :width]
            results[f"{group}.reward"] = self.rewards, np.s_[:, indices]
            results[f"{group}.terminated"] = self.terminated, np.s_[:, indices]
            results[f"{group}.truncated"] = self.truncated, np.s_[:, indices]
        self._read_reset, self._read_step = _reader(observed), _reader(observed | results)

    def make_original(self, source: EnvSource) -> Simulator:
        return pettingzoo_simulator(source)

    def settings(self, source: EnvSource, env: Any) -> Any:
        """Returns all arguments of the original `env` as attributes, including its defaults."""
        arguments = inspect.signature(type(env)).bind(**resolved(source).args)
        arguments.apply_defaults()
        return SimpleNamespace(**arguments.arguments)

    @abstractmethod
    def allocate(self, args: Any) -> None:
        """Allocates the arrays, given the result of `settings`."""

    @abstractmethod
    def restart(self, envs: Array) -> None:
        """Starts an episode in the envs with these indices, and writes observations and state."""

    @abstractmethod
    def advance(self) -> None:
        """Applies `actions` in every env, and writes observations, state, rewards and flags."""

    def reset(self, reset_mask: Array, seeds: Sequence[int] | None) -> dict[str, Array]:
        (envs,) = reset_mask.nonzero()
        if seeds is not None:
            for env in envs.tolist():
                self.seed(env, seeds[env])
        self.restart(envs)
        return self._read_reset()

    def seed(self, env: int, seed: int) -> None:
        self.generators[env] = np.random.default_rng(seed)

    def step(self, actions: Mapping[str, Array]) -> dict[str, Array]:
        for group, indices in self._indices.items():
            self.actions[:, indices, *map(slice, actions[group].shape[2:])] = actions[group]
        self.advance()
        return self._read_step()


class GymnasiumTwin(Twin):
    """The twin of a Gymnasium env, which ends for all agents at once and has no global state."""

    def make_original(self, source: EnvSource) -> Simulator:
        original = gymnasium_simulator(source)
        limit, stated = original.likely_time_limit, source.habits.stated_time_limit
        if stated not in (None, limit):
            raise ValueError(f"`env.time_limit` is {stated}, and the env's own limit is {limit}")
        self.time_limit = limit if source.habits.time_limit else None
        """The step at which an ending is a truncation."""
        self.state = np.zeros((source.envs, 0))
        return original

    def settings(self, source: EnvSource, env: Any) -> Any:
        """Returns the original env itself, whose attributes include what its id implies."""
        return env


def _index(indices: list[int]) -> slice | list[int]:
    """Returns a slice if the indices are consecutive, since slicing makes no copy."""
    first, last = indices[0], indices[-1]
    return slice(first, last + 1) if last - first < len(indices) else indices


def _reader(parts: _Parts) -> Callable[[], dict[str, Array]]:
    """Returns a function that gives a step's current values by key.

    A slice is a view, so it is made only once. A list of agents makes a copy at every call.
    """
    views = {key: array[index] for key, (array, index) in parts.items()}
    copied = {key: part for key, part in parts.items() if list in map(type, part[1])}
    if not copied:
        return views.copy
    return lambda: views | {key: array[index] for key, (array, index) in copied.items()}
