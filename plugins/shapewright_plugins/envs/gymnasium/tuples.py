"""Gymnasium's convention for several agents: a Tuple of spaces, with one entry per agent."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from shapewright.component import EnvSource
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS, ENV_HABIT
from shapewright.shapes import Spec
from shapewright.simulation import TimeStep
from shapewright_plugins.envs.base import ByAgent, PlainSimulator, is_done
from shapewright_plugins.envs.spaces import MAPPINGS

_TIME_LIMITS = ("max_episode_steps", "_max_episode_steps", "max_steps", "_max_steps")


class TupleSimulator(PlainSimulator):
    """An env with agents `agent_0`, `agent_1`, ... Dead agents are sent a placeholder action."""

    def __init__(self, source: EnvSource, env: Any, *, is_external: bool) -> None:
        super().__init__(source, env, is_stock=False, is_external=is_external)
        pairs = zip(env.observation_space, env.action_space, strict=True)
        self._set_spaces({f"agent_{index}": pair for index, pair in enumerate(pairs)})
        self._idle = {
            agent: _nearest_to_zero(self.spaces(agent)["action"]) for agent in self.agents
        }
        limits = (getattr(getattr(env, "unwrapped", env), name, None) for name in _TIME_LIMITS)
        self.likely_time_limit = next((limit for limit in limits if type(limit) is int), None)

    def review(self) -> Iterator[Diagnostic]:
        yield from super().review()
        stated = self.habits.stated_time_limit or 0
        if (likely := self.likely_time_limit) and 0 < likely < stated:
            message = (
                f"the env seems to end after {likely:,} steps, before the {stated:,} of "
                "`env.time_limit`, so a termination at either step is a truncation"
            )
            fix = "set it to the env's own limit, or raise that limit in `env.args`"
            yield ENV_HABIT(message, "env.time_limit", help=fix).as_warning()

    def state(self) -> Any:
        with suppress(AttributeError, NotImplementedError):
            if callable(method := self.env.get_wrapper_attr("state")):
                return method()
        return None

    def step(self, actions: ByAgent) -> TimeStep:
        resets, result = self._resets.count, self.env.step(self.to_env_action(actions))
        obs, rewards, *flags, info = self.unpacked(result, "step", 5)
        terminated, truncated = self._apply_time_limit(*(self._shared(f, "flags") for f in flags))
        infos, obs = self._infos(info), self._by_agent(obs, "observations")
        is_over = all(is_done(agent, terminated, truncated) for agent in self._spaces)
        has_reset = is_over and self._has_reset_itself(resets)
        if is_over:
            obs = {a: self._final_obs(obs[a], infos[a], has_reset=has_reset) for a in obs}
        obs = self._read(obs, {} if has_reset else infos, may_act=not is_over)
        playing, rewards = [] if has_reset else self.agents, self._shared(rewards, "rewards")
        return TimeStep(obs, playing, rewards, terminated, truncated, infos=infos)

    def to_time_step(self, observations: Any, infos: Any) -> TimeStep:
        obs = self._by_agent(observations, "observations")
        return TimeStep(self._read(obs, self._infos(infos), may_act=True), self.agents)

    def to_env_action(self, actions: ByAgent) -> Any:
        return tuple(self._spaces[a].to_env(actions.get(a, idle)) for a, idle in self._idle.items())

    def _read(self, observations: ByAgent, infos: ByAgent, *, may_act: bool) -> dict[str, Any]:
        obs = {
            agent: spaces.read(observations[agent], infos.get(agent))
            for agent, spaces in self._spaces.items()
            if observations[agent] is not None
        }
        if not (self._mask_method and may_act):
            return obs
        masks = self._by_agent(self._mask_method(), "action masks")
        return {agent: self._with_mask(obs[agent], masks[agent]) for agent in obs}

    def _shared(self, values: Any, noun: str) -> dict[str, Any]:
        """Returns rewards or flags by agent. A single value is shared by all agents."""
        if _is_sequence(values) and len(values) != 1:
            return self._by_agent(values, noun)
        return dict.fromkeys(self._spaces, values)

    def _infos(self, info: Any) -> dict[str, Any]:
        """Returns each agent's info. A value with one entry per agent is split among the agents."""
        if not isinstance(info, MAPPINGS):
            return self._by_agent(info, "infos") if info else dict.fromkeys(self._spaces)
        return {
            agent: {k: v[index] if self._is_per_agent(v) else v for k, v in info.items()}
            for index, agent in enumerate(self._spaces)
        }

    def _by_agent(self, values: Any, noun: str) -> dict[str, Any]:
        if self._is_per_agent(values):
            return dict(zip(self._spaces, values, strict=True))
        got = len(values) if _is_sequence(values) else f"a `{type(values).__name__}` as its"
        message = f"the env returned {got} {noun}, not one for each of {len(self._spaces)} agents"
        note = "Tuple spaces of equal length are read as having one entry for each agent"
        fix = "return a list; for one agent with such spaces, flatten its action in a wrapper"
        raise Fault(ENV_DIFFERS(message, "env", notes=[note], help=fix))

    def _is_per_agent(self, values: Any) -> bool:
        return _is_sequence(values) and len(values) == len(self._spaces)


def _is_sequence(values: Any) -> bool:
    return isinstance(values, tuple | list) or (isinstance(values, np.ndarray) and values.ndim > 0)


def _nearest_to_zero(spec: Spec) -> Any:
    """Returns the value closest to all zeros that `spec` allows."""
    low, high = spec.low, spec.high
    if spec.is_index:
        low, high = spec.start, spec.start + spec.classes[0] - 1
    return np.array(np.clip(np.zeros(spec.shape), low, high), spec.dtype)
