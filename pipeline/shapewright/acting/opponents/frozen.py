"""A trained policy that plays in another run's env, behind its own transforms and normalisers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
import torch

from shapewright.acting.evaluation import frozen_env
from shapewright.acting.flat import FlatEnv
from shapewright.acting.multi_agent import MultiAgentPolicy
from shapewright.acting.opponents.lineup import Player
from shapewright.backend.devices import downloaded
from shapewright.backend.tensors import Values, as_numpy
from shapewright.envs.values import Array, Column
from shapewright.envs.vector_env import Arrays, StatelessVectorEnv
from shapewright.learning.trained import Trained
from shapewright.plan import Plan, Stage
from shapewright.shapes import AGENT, Spec, Specs
from shapewright.shapes.keys import NEXT, group_of, is_carried, renamed, under


class FrozenPolicy:
    """What `run_group` has learnt in a run, as a policy for `group`."""

    def __init__(
        self,
        group: str,
        trained: Trained,
        run_group: str,
        *,
        sample: bool | Literal["auto", "if_stochastic"],
    ) -> None:
        self.group, self._run_group = group, run_group
        self._policy = trained.learners(run_group).policy
        if sample == "auto":
            sample = self._policy.samples(run_group)
        elif sample == "if_stochastic":
            sample = run_group in self._policy.stochastic
        self._sample = sample

    def start(self, specs: Specs) -> Player:
        envs, agents = specs[f"{self.group}.mask"].shape
        source = self._policy
        plan = _with_agents(source.plan.for_envs(envs), self._run_group, agents)
        policy = MultiAgentPolicy(plan, source.policies, source.preprocess)
        policy.statistics = source.statistics
        keys = {key: renamed(key, self._run_group, self.group) for key in plan.specs("env")}
        return _FrozenPlayer(policy, _Mirror(plan.specs("env"), specs, keys), self._sample)


class _Mirror(StatelessVectorEnv):
    """Gives what another env has shown, under a Plan's own keys. What that env lacks is blank."""

    shown: Arrays

    def __init__(self, specs: Specs, others: Specs, keys: Mapping[str, str]) -> None:
        def bare(key: str) -> str:
            return key.removeprefix(f"{NEXT}.")

        given = {key: spec for key, spec in specs.items() if is_carried(key) or under(key, NEXT)}
        self._blank = {bare(key): Column(key, spec).blank for key, spec in given.items()}
        self._keys = {
            bare(key): bare(keys[key])
            for key, spec in given.items()
            if (other := others.get(keys[key])) and other.shape == spec.shape
        }

    def step(self, actions: Mapping[str, Array]) -> Arrays:
        return self._blank | {
            own: self.shown[key].astype(self._blank[own].dtype, copy=False)
            for own, key in self._keys.items()
            if key in self.shown
        }


class _FrozenPlayer(Player):
    """Steps a mirror of the env, so that its transforms see episodes as they did in training."""

    def __init__(self, policy: MultiAgentPolicy, mirror: _Mirror, sample: bool) -> None:
        self._policy, self._mirror, self._sample = policy, mirror, sample
        self._transformed = frozen_env(policy, None, mirror)  # its transforms refer to it weakly
        self._env = FlatEnv(self._transformed)
        specs, (group,) = policy.plan.specs("env"), policy.policies
        self._action = f"{group}.action"
        actions = [f"{each}.action" for each in policy.plan.groups]
        self._idle = {key: Column(key, specs[key]).blank for key in actions}
        self._now: Values = {}

    @torch.no_grad()
    def reset(self, chosen: Array, step: Arrays) -> None:
        self._mirror.shown = step
        self._now = self._env.restarted(self._now, chosen if self._now else np.ones_like(chosen))

    @torch.no_grad()
    def act(self, step: Arrays) -> Array:
        acts = self._policy.act(self._env.nested(self._now), explore=self._sample)
        acts = as_numpy(downloaded(acts))
        action: Array = self._env.send(self._now | self._idle | acts)[self._action]
        return action

    @torch.no_grad()
    def step(self, step: Arrays) -> None:
        self._mirror.shown = step
        self._now = self._env.carried(self._now, self._env.receive())


def _with_agents(plan: Plan, group: str, count: int) -> Plan:
    """Returns the Plan with another number of agents in a group, for its transforms."""

    def resized(key: str, spec: Spec) -> Spec:
        is_own = group_of(key) == group
        return spec.over(
            *(replace(a, size=count) if is_own and a.name == AGENT else a for a in spec.batch)
        )

    stages = [
        Stage(
            name=each.name, about=each.about, keys={k: resized(k, s) for k, s in each.keys.items()}
        )
        for each in plan.stages
    ]
    return plan.model_copy(update={"stages": tuple(stages)})
