"""Lets a trained policy act in an array env that the user creates and steps."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from shapewright.acting.actor import Actor
from shapewright.acting.opponents.players import Assignment, FixedPlayers
from shapewright.acting.policy import RunPolicy
from shapewright.backend.tensors import as_numpy
from shapewright.backend.trace import Trace
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.envs.arrays import ArrayVectorEnv
from shapewright.envs.placement import env_setup
from shapewright.envs.values import MAPPINGS, Array, Arrays
from shapewright.shapes.keys import is_observation
from shapewright.tracking import Sink


class _GivenResult:
    """Stands in for the user's env, and returns what that env has just returned."""

    result: Mapping[str, Any]

    def reset(self, *arguments: object) -> Mapping[str, Any]:
        return self.result

    step = reset


class ArrayEpisodes:
    """A policy in a batch of envs. Call it with the result of every `reset` and every `step`."""

    def __init__(
        self, policy: RunPolicy, exploring: Collection[str], assignment: Assignment, warn: Warn
    ) -> None:
        self._policy, self._exploring, self._assignment, self._warn = (
            policy,
            exploring,
            assignment,
            warn,
        )
        self._given = _GivenResult()
        self._actions: Arrays = {}

    @torch.no_grad()
    def __call__(self, result: Mapping[str, Any], reset_mask: Array | None = None) -> Arrays:
        """Returns the actions by group. After a later reset, also pass the mask that it got."""
        self._given.result = result
        if not self._actions:
            reset_mask = np.ones(self._build(result), bool)
        if reset_mask is None:
            values = self._env.step(self._actions)
            self._players.step(values)
            self._actor.observe(values)
        else:
            values = self._env.reset(reset_mask := np.asarray(reset_mask, bool))
            self._players.reset(reset_mask, values)
            self._actor.reset(values, reset_mask)
        step = self._actor.to_env(self._players.with_actions(self._actor.act()))
        step = self._players.with_actions(step)
        self._actions = {g: as_numpy(step[f"{g}.action"]) for g in self._policy.plan.groups}
        return {group: action.copy() for group, action in self._actions.items()}

    def _build(self, result: Mapping[str, Any]) -> int:
        """Builds the actor for as many envs as the first reset's result has. Returns that count."""
        key = next(filter(is_observation, self._policy.plan.specs("env")))
        if not (isinstance(result, MAPPINGS) and np.shape(result.get(key, 0))):
            raise Fault(ENV_DIFFERS(f"pass what the env's `reset` returned, which holds `{key}`"))
        policy = self._policy.for_envs(len(result[key]))
        trace, specs = Trace(policy.plan, Sink(), self._warn), policy.plan.specs("env")
        self._env = ArrayVectorEnv(
            replace(env_setup(policy.plan, trace), make=lambda: self._given, specs=specs)
        )
        self._actor, self._players = (
            Actor(policy, self._exploring, trace),
            FixedPlayers(self._assignment, specs),
        )
        self._actor.hide = self._players.hide
        return policy.plan.envs
