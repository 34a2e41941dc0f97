"""Lets a trained policy act in an env that the user creates and steps."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from shapewright.acting.actor import Actor
from shapewright.acting.export import PolicyModule, policy_module
from shapewright.acting.external_arrays import ArrayEpisodes
from shapewright.acting.opponents.players import Assignment, FixedPlayers
from shapewright.acting.policy import RunPolicy
from shapewright.backend.tensors import as_numpy
from shapewright.backend.trace import Trace
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD, CANNOT_EXPORT
from shapewright.envs.placement import env_maker, env_setup
from shapewright.envs.simulator import ExternalEnvSimulator
from shapewright.envs.step_writer import StepWriter


class TrainedPolicy:
    """Acts in a plain PettingZoo, Gymnasium or array env, with the transforms of its training."""

    def __init__(self, policy: RunPolicy, assignment: Assignment, trace: Trace) -> None:
        self._policy, self._assignment, self._trace = policy, assignment, trace

    def start(self, env: Any, *, greedy: bool | None = None) -> Callable[..., Any]:
        """Returns a callable that acts for one episode of `env`. Call `start` after each reset.

        If `greedy` is None, actions are greedy or sampled, whichever evaluated better in the run.
        """
        plan = self._policy.plan
        exploring = self._policy.exploring(None if greedy is None else not greedy)
        if plan.env and plan.env.gives_arrays:
            return ArrayEpisodes(self._policy, exploring, self._assignment, self._trace.warn)
        if plan.env is None or not plan.env.lends:
            message = (
                "only a policy for a `pettingzoo`, `gymnasium` or `arrays` env acts in your own"
            )
            raise Fault(CANNOT_BUILD(message, "env.library"))
        simulator, specs, trace = env_maker(plan, env=env)(), plan.specs("env"), self._trace
        writer = StepWriter(simulator, replace(env_setup(plan, trace), specs=specs))
        actor = Actor(self._policy, exploring, trace)
        return Episode(simulator, writer, actor, FixedPlayers(self._assignment, specs))

    def module(self, group: str | None = None, *, sample: bool | None = None) -> PolicyModule:
        """Returns a group's transforms and policy as one `nn.Module` on plain tensors."""
        return policy_module(self._policy, self._policy.group_named(group), sample=sample)

    def network(self, group: str | None = None, agent: int = 0) -> nn.Module:
        """Returns one agent's trained network. With `model: module`, it is the user's own class."""
        group = self._policy.group_named(group, agent)
        if (network := getattr(self._policy.policies[group], "network", None)) is None:
            raise Fault(CANNOT_EXPORT(f"the policy of `{group}` has no attribute `network`"))
        if agent not in range(agents := self._policy.plan.specs("env")[f"{group}.mask"].shape[1]):
            raise ValueError(f"`agent` is {agent!r}, but should be a number from 0 to {agents - 1}")
        module: nn.Module = network.copies[agent if len(network.copies) > 1 else 0]
        return getattr(module, "module", module).eval()


class Episode:
    """A policy within one episode of the user's env. Call it at each step."""

    def __init__(
        self,
        simulator: ExternalEnvSimulator,
        writer: StepWriter,
        actor: Actor,
        players: FixedPlayers,
    ) -> None:
        self._simulator, self._writer = simulator, writer
        self._actor, self._players = actor, players
        actor.hide = players.hide

    @torch.no_grad()
    def __call__(self, observations: Any = None, infos: Any = None) -> Any:
        """Takes what the env has just returned, and returns the argument for its `step`.

        A turn-based env is asked for its observations, so it needs no arguments.
        """
        self._observe(observations, infos)
        step = self._actor.to_env(self._players.with_actions(self._actor.act()))
        step, groups = self._players.with_actions(step), self._writer.index.members
        actions = self._writer.encode({g: as_numpy(step[f"{g}.action"]) for g in groups})
        return self._simulator.to_env_action(
            {a: actions[a][0, ...] for a in self._writer.acting(0)}
        )

    def _observe(self, observations: Any, infos: Any) -> None:
        time_step = self._simulator.to_time_step(observations, infos)
        agents = self._simulator.agents
        reset_mask = None if self._actor.inputs else np.ones(1, bool)
        if reset_mask is None:  # the user passes no rewards or flags, so an unlisted agent is dead
            gone, zeros = {a: a not in time_step.playing for a in agents}, dict.fromkeys(agents, 0)
            time_step = time_step._replace(rewards=zeros, terminated=gone, truncated=zeros)
        self._writer.begin(reset_mask)
        self._writer.write(0, time_step, self._simulator)
        values = self._writer.finish()
        if reset_mask is None:
            self._players.step(values)
            self._actor.observe(values)
        else:
            self._players.reset(reset_mask, values)
            self._actor.reset(values, reset_mask)
