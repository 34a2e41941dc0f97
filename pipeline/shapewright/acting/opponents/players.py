"""Assigns fixed policies to agents at each reset, and lets them act at each step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
import torch

from shapewright.acting.opponents.sides import Sides
from shapewright.backend.tensors import Values, as_numpy
from shapewright.envs.values import Array, Arrays
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes


class Player(ABC):
    """A running fixed policy: it acts in one batch of envs, and holds any per-episode state.

    It gets the env's untransformed values. Agents of its group that it does not play look absent.
    """

    def reset(self, reset_mask: Array, values: Arrays) -> None:  # noqa: B027 - optional
        """Is called when episodes start in the envs of `reset_mask`."""

    def step(self, values: Arrays) -> None:  # noqa: B027 - optional
        """Is called with the result of each env step."""

    @abstractmethod
    def act(self, values: Arrays) -> Array:
        """Returns the group's `[env, agent, ...]` actions. Only its own agents' are used."""


class FixedPolicy(Protocol):
    """A policy for one group that does not learn."""

    @property
    def group(self) -> str: ...

    def start(self, specs: Specs) -> Player:
        """Returns a new `Player` of this policy, for a batch of envs with these specs."""


Assigned = tuple[FixedPolicy, Array]
"""A fixed policy and a mask of the agents it plays: `[episode, agent]`, or a constant `[agent]`."""


class Assignment(NamedTuple):
    """Says which agents fixed policies play in each episode. Learners play the other agents."""

    assign: Callable[[Array], Iterable[Assigned]] | None
    """Given new episodes' numbers, returns each fixed policy with a mask of its agents, if any."""
    learners: Collection[str]
    """The groups in which a learner may play."""
    sides: Sides


class FixedPlayers:
    """Runs all fixed policies in a batch of envs, and tracks which agents each one plays."""

    def __init__(self, assignment: Assignment, specs: Specs) -> None:
        self._assignment, self._specs = assignment, specs
        self.is_fixed = {g: np.zeros(specs[f"{g}.mask"].shape, bool) for g in agent_axes(specs)}
        """By group, `[env, agent]`: whether a fixed policy plays the agent in this episode."""
        self._players: dict[FixedPolicy, tuple[Player, Array]] = {}
        self._full_resets = -1
        self._values: Arrays = {}
        self._actions: list[tuple[str, Array, Array]] | None = None

    def reset(self, reset_mask: Array, values: Values) -> None:
        """Assigns fixed policies to agents, and resets them, in the envs where the mask is True."""
        if self._assignment.assign is None:
            return
        self._values, self._actions, envs = as_numpy(values), None, np.flatnonzero(reset_mask)
        self._full_resets += bool(reset_mask.all())
        for agents in (*self.is_fixed.values(), *(mask for _, mask in self._players.values())):
            agents[envs] = False
        # Episodes are numbered by env, and the numbers advance only when all envs are reset.
        assigned = list(self._assignment.assign(self._full_resets * len(reset_mask) + envs))
        offered = {policy for policy, _ in assigned}
        for policy, (_, agents) in list(self._players.items()):
            if policy not in offered and not agents.any():
                del self._players[policy]  # a self-play snapshot whose last episode has ended
        for policy, agents in assigned:
            if agents.any():
                if policy not in self._players:
                    nobody = np.zeros_like(self.is_fixed[policy.group])
                    self._players[policy] = policy.start(self._specs), nobody
                self._players[policy][1][envs] |= agents
                self.is_fixed[policy.group][envs] |= agents
        for group, player, agents in self._active():
            if agents[envs].any():
                player.reset(reset_mask & agents.any(1), self._view(group, agents))

    def step(self, values: Values) -> None:
        if self._players:
            self._values, self._actions = as_numpy(values), None
            for group, player, agents in self._active():
                player.step(self._view(group, agents))

    def with_actions(self, step: Values, device: torch.device | None = None) -> Values:
        """Returns `step` with the fixed policies' actions filled in, computed once per env step."""
        if self._actions is None:
            self._actions = [(g, mask, p.act(self._view(g, mask))) for g, p, mask in self._active()]
        for group, agents, actions in self._actions:
            key = f"{group}.action"
            merged = np.where(_like(agents, actions), actions, as_numpy(step.get(key, actions)))
            step = step | {key: torch.as_tensor(merged, device=device) if device else merged}
        return step

    def hide(self, values: Values) -> Values:
        """Returns `values` with mask and reward zeroed for fixed agents in learning groups.

        So all code that ignores dead agents ignores them too: losses, mixers, critics and samplers.
        """
        if not self._players:
            return values
        values = dict(values)
        for group in self._assignment.learners:
            for key in values.keys() & {f"{group}.mask", f"{group}.acting", f"{group}.reward"}:
                value, keep = values[key], _like(~self.is_fixed[group], values[key])
                is_tensor = isinstance(value, torch.Tensor)
                values[key] = value * (
                    torch.as_tensor(keep, device=value.device) if is_tensor else keep
                )
        return values

    def _active(self) -> Iterator[tuple[str, Player, Array]]:
        for policy, (player, agents) in self._players.items():
            if agents.any():
                yield policy.group, player, agents

    def _view(self, group: str, agents: Array) -> Arrays:
        keys = self._values.keys() & {f"{group}.mask", f"{group}.acting"}
        return self._values | {key: self._values[key] & agents for key in keys}


def _like(mask: Array, values: Array) -> Array:
    return mask.reshape(*mask.shape, *[1] * (values.ndim - 2))
