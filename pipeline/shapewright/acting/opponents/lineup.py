"""Who plays each seat of a batch of envs. A seat is one agent of one env, for one episode."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, Protocol

import numpy as np
import torch

from shapewright.acting.opponents.sides import Sides
from shapewright.backend.tensors import Values, as_numpy
from shapewright.envs.values import Array
from shapewright.envs.vector_env import Arrays
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes


class Player(ABC):
    """A fixed policy in one batch of envs, with whatever it remembers of their episodes.

    It is shown the env's own values. In them, its group's other seats are absent.
    """

    def reset(self, chosen: Array, step: Arrays) -> None:  # noqa: B027 - few remember anything
        """Episodes have begun in the envs whose flag is set."""

    def step(self, step: Arrays) -> None:  # noqa: B027
        """The envs have taken a step, after its `act`."""

    @abstractmethod
    def act(self, step: Arrays) -> Array:
        """Returns the group's actions, `[env, agent, ...]`. Only those of its own seats count."""


class FixedPolicy(Protocol):
    """A policy for one group that does not learn."""

    @property
    def group(self) -> str: ...

    def start(self, specs: Specs) -> Player:
        """Returns its player for the envs of this `env` stage."""


Seated = tuple[FixedPolicy, Array]
"""A policy and flags for its seats: `[episode, agent]`, or `[agent]` in every episode."""


class Seating(NamedTuple):
    """The rule by which each episode's seats are given out. Those that are left are learners'."""

    draw: Callable[[Array], Iterable[Seated]] | None
    """Takes the numbers of the episodes that begin. None if there are no fixed players."""
    learners: Collection[str]
    """The groups in which a learner may get a seat."""
    sides: Sides


class Lineup:
    """The fixed players of a batch of envs. They are drawn at each reset, and act at each step."""

    def __init__(self, seating: Seating, specs: Specs) -> None:
        self.seating, self._specs = seating, specs
        self.is_fixed = {g: np.zeros(specs[f"{g}.mask"].shape, bool) for g in agent_axes(specs)}
        """By group, `[env, agent]`: the seats that they have now."""
        self._seated: dict[FixedPolicy, tuple[Player, Array]] = {}
        self._rounds = -1
        self._now: Arrays = {}
        self._actions: list[tuple[str, Array, Array]] | None = None

    def reset(self, chosen: Array, values: Values) -> None:
        """An episode's number is its env's, and goes on by a round whenever all envs are reset."""
        self._now, self._actions, envs = as_numpy(values), None, np.flatnonzero(chosen)
        self._rounds += bool(chosen.all())
        for seats in (*self.is_fixed.values(), *(seats for _, seats in self._seated.values())):
            seats[envs] = False
        assert self.seating.draw is not None
        drawn = list(self.seating.draw(self._rounds * len(chosen) + envs))
        offered = {policy for policy, _ in drawn}  # a snapshot that is not goes with its last seat
        self._seated = {p: own for p, own in self._seated.items() if p in offered or own[1].any()}
        for policy, flags in drawn:
            if flags.any():
                self._seats_of(policy)[envs] |= flags
                self.is_fixed[policy.group][envs] |= flags
        for group, player, seats in self._playing():
            if seats[envs].any():
                player.reset(chosen & seats.any(1), self._shown(group, seats))

    def step(self, values: Values) -> None:
        self._now, self._actions = as_numpy(values), None
        for group, player, seats in self._playing():
            player.step(self._shown(group, seats))

    def actions(self, step: Values) -> Values:
        """Returns the actions of the groups with fixed players: theirs, and else the step's.

        However often this is asked, each player acts once in a step.
        """
        if self._actions is None:
            playing = self._playing()
            self._actions = [(g, seats, p.act(self._shown(g, seats))) for g, p, seats in playing]
        found: Values = {}
        for group, seats, own in self._actions:
            key = f"{group}.action"
            others = as_numpy(found.get(key, step.get(key, own)))
            found[key] = np.where(seats.reshape(*seats.shape, *[1] * (own.ndim - 2)), own, others)
        return found

    def hidden(self, values: Values) -> Values:
        """Returns the learners' masks and rewards as if the fixed players were absent."""
        return {
            key: _without(values[key], self.is_fixed[group])
            for group in self.seating.learners
            for key in (f"{group}.mask", f"{group}.acting", f"{group}.reward")
            if key in values
        }

    def _seats_of(self, policy: FixedPolicy) -> Array:
        if policy not in self._seated:
            seats = np.zeros_like(self.is_fixed[policy.group])
            self._seated[policy] = policy.start(self._specs), seats
        return self._seated[policy][1]

    def _playing(self) -> list[tuple[str, Player, Array]]:
        seated = self._seated.items()
        return [(each.group, player, seats) for each, (player, seats) in seated if seats.any()]

    def _shown(self, group: str, seats: Array) -> Arrays:
        keys = (key for key in (f"{group}.mask", f"{group}.acting") if key in self._now)
        return self._now | {key: self._now[key] & seats for key in keys}


def _without(values: Array | torch.Tensor, seats: Array) -> Array | torch.Tensor:
    kept = ~seats.reshape(*seats.shape, *[1] * (values.ndim - 2))
    if isinstance(values, torch.Tensor):
        return values * torch.as_tensor(kept, device=values.device)
    result: Array = values * kept
    return result
