"""A trained policy that plays in another run's env, with its own transforms and statistics."""

from dataclasses import replace
from typing import Literal

import torch

from shapewright.acting.actor import Actor
from shapewright.acting.opponents.players import Player
from shapewright.acting.policy import RunPolicy
from shapewright.backend.tensors import as_numpy
from shapewright.backend.trace import Trace
from shapewright.envs.values import Array, Arrays, Column
from shapewright.plan import Plan
from shapewright.shapes import AGENT, Spec, Specs
from shapewright.shapes.keys import NEXT, group_of, renamed
from shapewright.tracking import Sink


class FrozenPolicy:
    """Plays `group` with another run's trained policy, or a snapshot, which does not learn.

    `sample` says whether actions are sampled or greedy. `auto` does what evaluated better in that
    run, and `if_stochastic` samples if the policy was trained as a distribution.
    """

    def __init__(
        self, group: str, policy: RunPolicy, *, sample: bool | Literal["auto", "if_stochastic"]
    ) -> None:
        self.group, self._policy = group, policy
        if sample == "if_stochastic":
            self._exploring = policy.stochastic
        else:
            self._exploring = policy.exploring(None if sample == "auto" else sample)

    def start(self, specs: Specs) -> Player:
        (envs, agents), (run_group,) = specs[f"{self.group}.mask"].shape, self._policy.policies
        plan = _with_agents(self._policy.plan.for_envs(envs), run_group, agents)
        actor = Actor(replace(self._policy, plan=plan), self._exploring, Trace(plan, Sink()))
        return _FrozenPlayer(actor, plan.specs("env"), run_group, specs, self.group)


class _FrozenPlayer(Player):
    """Runs a frozen policy's `Actor`, renaming this env's keys to those it was trained with."""

    def __init__(
        self, actor: Actor, run_specs: Specs, run_group: str, host_specs: Specs, group: str
    ) -> None:
        self._actor, self._action = actor, f"{run_group}.action"
        self._blank: Arrays = {}
        self._blank_actions: Arrays = {}
        self._host_keys: dict[str, str] = {}
        for key, spec in run_specs.items():
            name, host_key = key.removeprefix(f"{NEXT}."), renamed(key, run_group, group)
            if key == f"{group_of(key)}.action":
                self._blank_actions[key] = Column(key, spec).blank
                continue
            self._blank[name] = Column(key, spec).blank
            if host_key in host_specs and host_specs[host_key].shape == spec.shape:
                self._host_keys[name] = host_key.removeprefix(f"{NEXT}.")

    @torch.no_grad()
    def reset(self, reset_mask: Array, values: Arrays) -> None:
        first = {k: v for k, v in self._renamed(values).items() if k != f"{group_of(k)}.reward"}
        self._actor.reset(first, reset_mask)

    @torch.no_grad()
    def act(self, values: Arrays) -> Array:
        step = self._actor.to_env(self._blank_actions | self._actor.act())
        action: Array = as_numpy(step[self._action])
        return action

    @torch.no_grad()
    def step(self, values: Arrays) -> None:
        self._actor.observe(self._renamed(values))

    def _renamed(self, values: Arrays) -> Arrays:
        return self._blank | {
            name: values[key].astype(self._blank[name].dtype, copy=False)
            for name, key in self._host_keys.items()
            if key in values
        }


def _with_agents(plan: Plan, group: str, count: int) -> Plan:
    """Returns the Plan with another number of agents in one group."""

    def resized(key: str, spec: Spec) -> Spec:
        if group_of(key) != group:
            return spec
        return spec.over(*(replace(a, size=count) if a.name == AGENT else a for a in spec.batch))

    stages = [
        stage.model_copy(update={"keys": {k: resized(k, spec) for k, spec in stage.keys.items()}})
        for stage in plan.stages
    ]
    return plan.model_copy(update={"stages": tuple(stages)})
