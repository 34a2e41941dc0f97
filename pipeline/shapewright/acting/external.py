"""A trained policy in an env that the user steps."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from shapewright.acting.evaluation import frozen_env
from shapewright.acting.export import PolicyModule, policy_module
from shapewright.acting.flat import FlatEnv
from shapewright.acting.multi_agent import MultiAgentPolicy
from shapewright.backend.tensors import Values, values_of
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD, CANNOT_EXPORT
from shapewright.envs.placement import env_maker, simulated_vector_env
from shapewright.envs.simulator import ExternalEnvSimulator, Simulator, TimeStep
from shapewright.shapes import Specs


class TrainedPolicy:
    """Acts in a plain PettingZoo or Gymnasium env, through the transforms of its training."""

    def __init__(self, policy: MultiAgentPolicy) -> None:
        self._policy = policy

    def start(self, env: Any, *, greedy: bool | None = None) -> "Episode":
        """Begins an episode. Call it after each reset, to clear frames and recurrent states.

        By default, actions are greedy or sampled as the run's evaluation has found better.
        """
        planned = self._policy.plan.env
        if planned is None or not planned.lends:
            message = "only a policy for a `pettingzoo` or `gymnasium` env can act in your own"
            raise Fault(CANNOT_BUILD(message, "env.library"))
        return Episode(self._policy, env_maker(self._policy.plan, env=env)(), greedy)

    def module(self, group: str | None = None, *, sample: bool | None = None) -> PolicyModule:
        """Returns a group's policy with its transforms, as `export` writes it."""
        return policy_module(self._policy, self._policy.group_named(group), sample=sample)

    def network(self, group: str | None = None, agent: int = 0) -> nn.Module:
        """Returns the trained network that an agent acts with: for `model: module`, your own."""
        group = self._policy.group_named(group, agent)
        if (network := getattr(self._policy.policies[group], "network", None)) is None:
            raise Fault(CANNOT_EXPORT(f"the policy of `{group}` has no attribute `network`"))
        if agent not in range(agents := self._policy.plan.specs("env")[f"{group}.mask"].shape[1]):
            raise ValueError(f"`agent` is {agent!r}, but should be a number from 0 to {agents - 1}")
        own: nn.Module = network.copies[agent if len(network.copies) > 1 else 0]
        return getattr(own, "module", own).eval()


class Episode:
    """A policy within one episode of the user's env. Call it at each step."""

    def __init__(
        self, policy: MultiAgentPolicy, simulator: ExternalEnvSimulator, greedy: bool | None
    ) -> None:
        self._simulator, self._mirror = simulator, _MirroredEnv(simulator)
        self._vector_env = simulated_vector_env(policy.plan, policy.trace, lambda: self._mirror)
        self._env = frozen_env(policy, None, self._vector_env)
        self._act = policy.acting(None if greedy is None else not greedy)
        self._groups = policy.plan.groups
        self._flat_env = FlatEnv(self._env)
        self._last: Values | None = None

    @torch.no_grad()
    def __call__(self, observations: Any = None, infos: Any = None) -> Any:
        """Takes what the env has just returned, and gives what its `step` takes.

        A turn-based env is asked for its observations, so it needs no arguments.
        """
        self._mirror.shown = self._simulator.shown(observations, infos)
        env = self._flat_env
        if self._last is None:
            now = env.reset(np.ones(1, bool))
        else:
            now = env.carried(self._last, env.receive())
        self._last = values_of(self._act(env.nested(now)))
        self._last |= env.fixed_actions(self._last)
        step = env.send(self._last)  # through any transform of actions, as in training
        step = step | env.fixed_actions(step)
        actions = {group: step[f"{group}.action"] for group in self._groups}
        return self._simulator.sent(self._vector_env.moves(actions))


class _MirroredEnv(Simulator):
    """Passes on what the user's env has shown, and never steps it."""

    shown: TimeStep

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator

    @property
    def agents(self) -> Sequence[str]:
        return self._simulator.agents

    def spaces(self, agent: str) -> Specs:
        return self._simulator.spaces(agent)

    def state(self) -> Any:
        return self._simulator.state()

    def reset(self, seed: int | None) -> TimeStep:
        return self.shown

    def step(self, actions: Mapping[str, Any]) -> TimeStep:
        gone = {agent: agent not in self.shown.playing for agent in self.agents}
        nothing = dict.fromkeys(self.agents, 0)
        return self.shown._replace(rewards=nothing, terminated=gone, truncated=nothing)

    def close(self) -> None:
        """The env is the user's."""
