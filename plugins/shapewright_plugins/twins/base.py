"""What all twins share: the original's arguments and agents, random generators, and compiling."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np

from shapewright.component import EnvSource
from shapewright.envs.making import resolved
from shapewright.envs.values import Array
from shapewright_plugins.envs.pettingzoo.making import simulator

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compiles on the first call, and caches beside the source or else in the user's own folder.

    Numba notices only changes to a function's own file, so one calls none of another file.
    """
    dispatcher = numba.njit(error_model="numpy", forceinline=True)(function)
    with suppress(RuntimeError):  # there is no folder to write to
        dispatcher.enable_caching()
    return cast(F, dispatcher)


class Twin(ABC):
    """An `ArrayEnv` whose rules work on `[env, agent]` arrays, in the original's order of agents.

    A subclass allocates `observations`, `state` and `actions`. An agent whose observation or
    action is narrower than those arrays has the start of its row.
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
        self.allocate(**arguments.arguments)
        self._places = {g: _index([*map(self.agents.index, own)]) for g, own in groups.items()}
        self._widths = {g: spaces(own[0])["observation"].shape[0] for g, own in groups.items()}

    @abstractmethod
    def allocate(self, *args: Any, **arguments: Any) -> None:
        """Takes all of the original's arguments, with the defaults that it has today."""

    @abstractmethod
    def restart(self, envs: Array) -> None:
        """Begins an episode in the envs with these numbers, and writes what they show."""

    @abstractmethod
    def advance(self) -> None:
        """Plays `actions` in every env, and writes what they show, the rewards and the flags."""

    def reset(self, chosen: Array, seeds: Sequence[int] | None) -> dict[str, Array]:
        envs = np.flatnonzero(chosen)
        if seeds is not None:
            for env in envs.tolist():
                self.seed(env, seeds[env])
        self.restart(envs)
        return self._shown()

    def seed(self, env: int, seed: int) -> None:
        self.generators[env] = np.random.default_rng(seed)

    def step(self, actions: Mapping[str, Array]) -> dict[str, Array]:
        for group, places in self._places.items():
            own = actions[group]
            self.actions[:, places, *map(slice, own.shape[2:])] = own
        self.advance()
        found = self._shown()
        for group, places in self._places.items():
            found[f"{group}.reward"] = self.rewards[:, places]
            found[f"{group}.terminated"] = self.terminated[:, places]
            found[f"{group}.truncated"] = self.truncated[:, places]
        return found

    def _shown(self) -> dict[str, Array]:
        return {"state": self.state} | {
            f"{group}.observation": self.observations[:, places, : self._widths[group]]
            for group, places in self._places.items()
        }


def _index(places: list[int]) -> slice | list[int]:
    """Returns a slice where one will do, since that copies nothing."""
    return slice(places[0], places[-1] + 1) if places[-1] - places[0] < len(places) else places
