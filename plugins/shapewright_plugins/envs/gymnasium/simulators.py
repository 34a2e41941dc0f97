"""A Gymnasium env as a Simulator: of one agent, or of one agent for each entry of a Tuple."""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Tuple

from shapewright import simulation
from shapewright.component import EnvSource
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS, ENV_HABIT
from shapewright.shapes import Spec
from shapewright.simulation import Registry, Simulator, TimeStep, require_api
from shapewright_plugins.envs import base
from shapewright_plugins.envs.base import ByAgent, PlainSimulator, is_done, is_set
from shapewright_plugins.envs.gymnasium.options import PACKAGES, package_of
from shapewright_plugins.envs.spaces import MAPPINGS

_AGENT = "agent"
_TIME_LIMITS = ("max_episode_steps", "_max_episode_steps", "max_steps", "_max_steps")


def simulator(source: EnvSource, env: Any = None) -> Simulator:
    """Wraps `env` as a Simulator. If `env` is None, builds the env that `source` describes."""
    is_external = env is not None
    env = env if is_external else simulation.make_env(source, _registry)
    require_api(env, "Gymnasium's API", "reset", without="possible_agents")
    require_api(env, "Gymnasium's API for one env", "step", without="single_action_space")
    require_api(env, "Gymnasium's API", "step", without="full_action_spec")
    require_api(env, "Gymnasium's API", "step", without="step_env")
    if not (isinstance(env, gymnasium.Env) or "seed" in inspect.signature(env.reset).parameters):
        require_api(env, "Gymnasium's API", "action_space", without="get_env_info")
    simulation.require_seeding(env)
    with suppress(AttributeError):
        base.retry_after_reset(env, lambda: (env.observation_space.shape, env.action_space.shape))
    for name in ("action_space", "observation_space"):
        require_api(env, "Gymnasium's API", name, fix="set it in `__init__`, or fix `env.library`")
    obs, actions = env.observation_space, env.action_space
    if isinstance(obs, Tuple) and isinstance(actions, Tuple) and len(obs) == len(actions):
        return TupleSimulator(source, env, is_external=is_external)
    is_stock = base.is_stock_env(source, env, "gymnasium.")
    return SingleAgentSimulator(source, env, is_stock=is_stock, is_external=is_external)


def _registry(env_id: str) -> Registry:
    """Returns Gymnasium's registry. An id such as `my_envs:Maze-v0` names the module to import."""
    package = env_id.partition(":")[0] if ":" in env_id else package_of(env_id)
    if package and package in PACKAGES.values():
        base.import_package(package, "env.id")
    ids = [env_id] if ":" in env_id else list(gymnasium.registry)
    entry_point = str(getattr(gymnasium.registry.get(env_id), "entry_point", ""))
    family = re.search(r"envs\.(\w+)", entry_point)
    install = f"'gymnasium[{family[1].replace('_', '-')}]'" if family else "the env's package"
    # Every value is checked anyway, with a better message than Gymnasium's own checker gives.
    return Registry(ids, partial(gymnasium.make, disable_env_checker=True), install)


class SingleAgentSimulator(PlainSimulator):
    """A Gymnasium env whose only agent is named `agent`."""

    def __init__(self, source: EnvSource, env: Any, *, is_stock: bool, is_external: bool) -> None:
        super().__init__(source, env, is_stock=is_stock, is_external=is_external)
        self._set_spaces({_AGENT: (env.observation_space, env.action_space)})

    def step(self, actions: ByAgent) -> TimeStep:
        resets, result = self._resets.count, self.env.step(self.to_env_action(actions))
        obs, reward, *flags, info = self.unpacked(result, "step", 5)
        terminated, truncated = self._apply_time_limit(*({_AGENT: flag} for flag in flags))
        step = TimeStep({}, [], {_AGENT: reward}, terminated, truncated, infos={_AGENT: info})
        if is_done(_AGENT, terminated, truncated):
            has_reset = self._has_reset_itself(resets)
            obs = self._final_obs(obs, info, has_reset=has_reset)
            if obs is None:
                return step
            if has_reset:  # a mask would belong to the next episode
                return step._replace(obs=self._read(obs, None, may_act=False))
        may_act = not is_set(terminated[_AGENT])
        return step._replace(obs=self._read(obs, info, may_act=may_act), playing=[_AGENT])

    def to_time_step(self, observations: Any, infos: Any) -> TimeStep:
        return TimeStep(self._read(observations, infos, may_act=True), [_AGENT])

    def to_env_action(self, actions: ByAgent) -> Any:
        return self._spaces[_AGENT].to_env(actions[_AGENT])

    def _read(self, obs: Any, info: Any, *, may_act: bool) -> dict[str, Any]:
        obs = self._spaces[_AGENT].read(obs, info)
        if self._mask_method and may_act:
            obs = self._with_mask(obs, self._mask_method())
        return {_AGENT: obs}


class TupleSimulator(PlainSimulator):
    """A Gymnasium env with Tuple spaces, whose entries are the agents `agent_0`, `agent_1`, ..."""

    def __init__(self, source: EnvSource, env: Any, *, is_external: bool) -> None:
        super().__init__(source, env, is_stock=False, is_external=is_external)
        pairs = zip(env.observation_space, env.action_space, strict=True)
        self._set_spaces({f"agent_{index}": pair for index, pair in enumerate(pairs)})
        self._idle = {name: _nearest_to_zero(self.spaces(name)["action"]) for name in self.agents}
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

    def render(self) -> Any:
        render = getattr(self.env, "unwrapped", self.env).render
        has_mode = "mode" in inspect.signature(render).parameters  # as in RWARE and the old Gym
        return render(mode="rgb_array") if has_mode else self.env.render()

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
    low, high = spec.low, spec.high
    if spec.is_index:
        low, high = spec.start, spec.start + spec.classes[0] - 1
    return np.array(np.clip(np.zeros(spec.shape), low, high), spec.dtype)
