"""Reads spaces, action masks, the global state and done flags from any PettingZoo env."""

import inspect
from collections.abc import Collection
from typing import Any

from shapewright import simulation
from shapewright.component import EnvSource
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright_plugins.envs import base
from shapewright_plugins.envs.base import ByAgent, PlainSimulator, is_set
from shapewright_plugins.envs.spaces import MAPPINGS

ALL = "__all__"
"""The key under which RLlib's envs flag that the episode is over for all agents."""


class ZooSimulator(PlainSimulator):
    """The base of the simulators for PettingZoo's parallel API and its turn-based (AEC) API."""

    def __init__(self, source: EnvSource, env: Any, *, is_stock: bool, is_external: bool) -> None:
        simulation.require_seeding(env)
        super().__init__(source, env, is_stock=is_stock, is_external=is_external)
        try:
            base.retry_after_reset(env, self._read_spaces)
        except (AttributeError, KeyError, TypeError) as error:
            message = f"the env does not give each agent's spaces: {type(error).__name__}: {error}"
            fix = "define the methods `observation_space(agent)` and `action_space(agent)`"
            raise Fault(CANNOT_BUILD(message, "env.target", help=fix)) from error
        method = self._mask_method
        self._mask_takes_agent = bool(method and inspect.signature(method).parameters)

    def state(self) -> Any:
        """Returns `env.state()`, or None if the env does not implement `state` as a method."""
        method = getattr(self.env, "state", None)
        try:
            return method() if callable(method) else None
        except NotImplementedError:
            return None
        except TypeError:  # a wrapper's `state()` calls the inner env's, which may be plain data
            if callable(getattr(getattr(self.env, "unwrapped", None), "state", method)):
                raise
            return None

    def _recount_armies(self) -> None:
        """Fixes MAgent2 0.3.4's team sizes after `reset`, which counts them before placing them."""
        env = getattr(self.env, "unwrapped", self.env)
        if any(cls.__name__ == "magent_parallel_env" for cls in type(env).__mro__):
            env.team_sizes = [env.env.get_num(handle) for handle in env.handles]

    def _read_spaces(self) -> None:
        env = self.env
        spaces = {a: (env.observation_space(a), env.action_space(a)) for a in env.possible_agents}
        for agent, (obs_space, action_space) in spaces.items():
            if obs_space is None or action_space is None:
                raise TypeError(f"a space of `{agent}` is None")
        self._set_spaces(spaces)

    def _read(self, agent: str, obs: Any, info: Any, *, may_act: bool) -> dict[str, Any]:
        """Returns `agent`'s `observation` and any `action_mask`, in a dict.

        The env's `action_masks()` method is called only if `may_act` is True.
        """
        parts = self._spaces[agent].read(obs, info)
        if not (self._mask_method and may_act):
            return parts
        mask = self._mask_method(agent) if self._mask_takes_agent else self._mask_method()
        if isinstance(mask, MAPPINGS):
            mask = mask.get(agent)
        elif not (self._mask_takes_agent or self.lists_only_living):
            mask = mask[self.agents.index(agent)]
        return parts if mask is None else self._with_mask(parts, mask)

    def _expand_all(
        self, agents: Collection[str], terminated: ByAgent, truncated: ByAgent
    ) -> tuple[ByAgent, ByAgent]:
        """Returns `(terminated, truncated)`, with RLlib's `__all__` flags applied to `agents`."""
        if ALL not in terminated and ALL not in truncated:
            return terminated, truncated
        self.noticed |= {ALL}
        all_terminated, all_truncated = is_set(terminated.get(ALL)), is_set(truncated.get(ALL))
        terminated, truncated = dict(terminated), dict(truncated)
        for agent in agents:
            truncated[agent] = all_truncated or is_set(truncated.get(agent))
            ends_with_all = all_terminated and not truncated[agent]
            terminated[agent] = is_set(terminated.get(agent)) or ends_with_all
        return terminated, truncated
