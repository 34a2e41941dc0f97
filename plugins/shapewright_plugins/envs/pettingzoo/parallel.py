"""The simulator for PettingZoo's parallel API."""

from collections.abc import Collection
from contextlib import suppress
from copy import deepcopy
from typing import Any

from shapewright.simulation import TimeStep, require_api
from shapewright_plugins.envs.base import ByAgent, is_done, is_set
from shapewright_plugins.envs.pettingzoo.shared import ALL, ZooSimulator


class ParallelSimulator(ZooSimulator):
    """A PettingZoo env in which all agents act at once."""

    _state: Any = None
    _has_reset = False
    """Whether the env has reset itself, so that `env.state()` belongs to the next episode."""
    _is_terminal = False
    """Whether all agents have terminated, so that nothing is bootstrapped from the state."""

    def reset(self, seed: int | None) -> TimeStep:
        result = self.unpacked(self.env.reset(seed=seed), "reset", 2, by_agent=True)
        require_api(self.env, "PettingZoo's API", "agents", fix="set `self.agents` in `reset`")
        self._has_reset = self._is_terminal = False
        return self.to_time_step(*result)

    def step(self, actions: ByAgent) -> TimeStep:
        resets, result = self._resets.count, self.env.step(self.to_env_action(actions))
        raw, rewards, terminated, truncated, infos = self.unpacked(result, "step", 5, by_agent=True)
        is_over = is_done(ALL, terminated, truncated)
        if ALL in terminated:  # RLlib's envs leave out the agents that get no reward
            rewards = {**dict.fromkeys(actions, 0.0), **rewards}
        terminated, truncated = self._expand_all(actions, terminated, truncated)
        done = [agent for agent in actions if is_done(agent, terminated, truncated)]
        if done:
            self._has_reset = len(done) == len(actions) and self._has_reset_itself(resets)
            raw = {} if self._has_reset else dict(raw)
            for agent in done:
                raw[agent] = self._final_obs(raw.get(agent), infos.get(agent), has_reset=False)
        playing = [] if is_over or self._has_reset else self.env.agents
        self._is_terminal = not playing and all(is_set(terminated.get(a, False)) for a in actions)
        obs = self._read_all(raw, {} if self._has_reset else infos, done)
        if self._mask_method and not self._has_reset:
            for agent in done:
                if agent in obs and not is_set(terminated.get(agent)):
                    with suppress(Exception):  # the env need not give a truncated agent a mask
                        obs[agent] = self._read(agent, raw[agent], None, may_act=True)
        return TimeStep(obs, playing, rewards, terminated, truncated, infos=infos)

    def state(self) -> Any:
        if self.has_own_generator:
            return super().state()
        if not self._has_reset:
            try:
                self._state = deepcopy(super().state())
            except Exception:  # MAgent2 raises once an army is gone, so keep the previous state
                if not self._is_terminal:
                    raise
        return self._state

    def to_time_step(self, observations: Any, infos: Any) -> TimeStep:
        self._recount_armies()
        return TimeStep(self._read_all(observations or {}, infos or {}, ()), self.env.agents)

    def to_env_action(self, actions: ByAgent) -> Any:
        return {agent: self._spaces[agent].to_env(action) for agent, action in actions.items()}

    def _read_all(self, raw: ByAgent, infos: ByAgent, done: Collection[str]) -> dict[str, Any]:
        obs = {}
        for agent in self._spaces:
            if raw.get(agent) is not None:
                may_act = bool(self._mask_method) and agent not in done and agent in self.env.agents
                obs[agent] = self._read(agent, raw[agent], infos.get(agent), may_act=may_act)
        return obs
