"""An env with PyMARL's interface as a Simulator."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from shapewright import simulation
from shapewright.component import EnvSource
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.simulation import TimeStep
from shapewright_plugins.envs.base import ByAgent, PlainSimulator, is_set

_METHODS = ("get_env_info", "get_obs", "get_state", "get_avail_actions", "reset", "step")
_SIZES = ("n_agents", "n_actions", "obs_shape", "episode_limit")


class SmacSimulator(PlainSimulator):
    """A team whose agents `agent_0`, `agent_1`, ... share one reward.

    As in PyMARL, a dead unit stays in the episode with the actions that the env leaves it. It
    therefore earns the team's reward to the end.
    """

    def __init__(self, source: EnvSource, env: Any = None) -> None:
        is_external = env is not None
        env = env if is_external else simulation.make_env(source)
        for method in _METHODS:
            simulation.require_api(env, "PyMARL's interface", method)
        super().__init__(source, env, is_stock=False, is_external=is_external)
        sizes = env.get_env_info()
        for name in _SIZES:
            if not isinstance(sizes, Mapping) or name not in sizes:
                raise Fault(ENV_DIFFERS(f"`get_env_info` returned no `{name}`", "env.target"))
        agents, actions, obs_shape, self._episode_limit = (sizes[name] for name in _SIZES)
        obs_space = spaces.Dict(
            observation=spaces.Box(-np.inf, np.inf, np.atleast_1d(obs_shape).tolist()),
            action_mask=spaces.MultiBinary(int(actions)),
        )
        pair = obs_space, spaces.Discrete(actions)
        self._set_spaces({f"agent_{index}": pair for index in range(agents)})
        self._takes_seed = "seed" in inspect.signature(env.reset).parameters
        limit = self.habits.time_limit
        if limit == "auto":  # a game of one step, such as a matrix game, has no future to cut off
            limit = self._episode_limit if self._episode_limit != 1 else None
        self._time_limit = limit or np.inf

    def reset(self, seed: int | None) -> TimeStep:
        self._steps = 0
        self.env.reset(**{"seed": seed} if self._takes_seed else {})
        return self.to_time_step(None, None)

    def step(self, actions: ByAgent) -> TimeStep:
        self._steps += 1
        result = self.env.step(self.to_env_action(actions))
        at_limit = self._steps >= self._time_limit
        reward, is_over, is_truncated, info = _parts(result, at_limit=at_limit)
        if not is_over and self._steps >= (self._episode_limit or np.inf):
            is_over, is_truncated = True, is_truncated or at_limit
        results = (reward, is_over and not is_truncated, is_truncated, info)
        rewards, terminated, truncated, infos = (dict.fromkeys(self._spaces, r) for r in results)
        obs = self.to_time_step(None, None).obs
        playing = [] if is_over or is_truncated else self.agents
        return TimeStep(obs, playing, rewards, terminated, truncated, infos=infos)

    def state(self) -> Any:
        return _as_float32(self.env.get_state())

    def to_time_step(self, observations: Any, infos: Any) -> TimeStep:
        rows = zip(self._rows("get_obs"), self._rows("get_avail_actions"), strict=True)
        obs = [{"observation": _as_float32(obs), "action_mask": mask} for obs, mask in rows]
        return TimeStep(dict(zip(self._spaces, obs, strict=True)), self.agents)

    def to_env_action(self, actions: ByAgent) -> Any:
        return np.array([actions[agent] for agent in self._spaces], np.int64)

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _rows(self, method: str) -> Any:
        rows = getattr(self.env, method)()
        if not isinstance(rows, list | tuple | np.ndarray) or len(rows) != len(self._spaces):
            message = f"`{method}` did not return one row for each of {len(self._spaces)} agents"
            raise Fault(ENV_DIFFERS(message, "env.target"))
        return rows


def _parts(result: Any, *, at_limit: bool) -> tuple[Any, bool, bool, Mapping[str, Any]]:
    """Returns a step's reward, whether the episode is over, whether it is truncated, and `info`."""
    match result:
        case (reward, is_over, Mapping() | None as info):
            # PyMARL's envs flag the limit as a termination. Some say in `info` whether it was one.
            info = info or {}
            is_unwon = at_limit and is_set(is_over) and not is_set(info.get("battle_won"))
            is_timeout = info.get("episode_limit", is_unwon)
            return reward, is_set(is_over), is_set(is_timeout), info
        case (_, reward, terminated, truncated, Mapping() | None as info):
            is_truncated = is_set(truncated) and not is_set(terminated)
            return reward, is_set(terminated) or is_truncated, is_truncated, info or {}
    got = f"{len(result)} values" if isinstance(result, tuple) else f"a `{type(result).__name__}`"
    message = f"`step` did not return `reward, terminated, info`, but {got}"
    fix = "EPyMARL's `obs, reward, terminated, truncated, info` works too; `info` is a dict"
    raise Fault(ENV_DIFFERS(message, "env.target", help=fix))


def _as_float32(value: Any) -> Any:
    """Casts as PyMARL's buffer does. A value that is no array is left for the run to refuse."""
    try:
        return None if value is None else np.asarray(value, np.float32)
    except (TypeError, ValueError):
        return value
