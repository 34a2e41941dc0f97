"""A PettingZoo env as a Simulator, for the parallel API and for the AEC API."""

import inspect
from collections.abc import Collection, Iterable
from contextlib import suppress
from copy import copy, deepcopy
from functools import partial
from math import inf
from typing import Any

import numpy as np
import pettingzoo
from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from pettingzoo.utils.wrappers.assert_out_of_bounds import AssertOutOfBoundsWrapper
from pettingzoo.utils.wrappers.order_enforcing import OrderEnforcingWrapper

from shapewright import simulation
from shapewright.component import EnvSource
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD, ENV_HABIT
from shapewright.simulation import Registry, Simulator, TimeStep, WrongLibraryError, require_api
from shapewright_plugins.envs import base
from shapewright_plugins.envs.base import ByAgent, PlainSimulator, is_done, is_set
from shapewright_plugins.envs.pettingzoo.turn_rewards import TurnRewards
from shapewright_plugins.envs.spaces import MAPPINGS

_STOCK_PACKAGES = ("pettingzoo.", "mpe2.")
"""Module prefixes of envs known to use no global RNG, and to observe without side effects."""
_API_FIX = "set `env.turn_based: true` for an AEC env, and leave it out for a parallel one"
ALL = "__all__"
"""The key under which RLlib's envs flag that the episode is over for all agents."""


def simulator(source: EnvSource, env: Any = None) -> Simulator:
    """Wraps `env` as a Simulator. If `env` is None, builds the env that `source` describes."""
    is_external = env is not None
    registry = partial(_registry, turn_based=source.turn_based)
    env = env if is_external else simulation.make_env(source, registry)
    is_stock = base.is_stock_env(source, env, *_STOCK_PACKAGES)
    if isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv):
        simulation.require_seeding(env)
        with suppress(AttributeError):
            base.retry_after_reset(env, lambda: env.possible_agents)
    require_api(env, "PettingZoo's API", "possible_agents", without="full_action_spec")
    if source.turn_based:
        require_api(env, "PettingZoo's AEC API", "agent_iter", fix=_API_FIX)
        classes = type(getattr(env, "unwrapped", env)).__mro__
        is_openspiel = any(cls.__name__ == "OpenSpielCompatibilityV0" for cls in classes)
        kind = OpenSpielSimulator if is_openspiel else TurnSimulator
        return kind(source, env, is_stock=is_stock, is_external=is_external)
    require_api(env, "PettingZoo's parallel API", "step", without="agent_iter", fix=_API_FIX)
    if is_stock and not is_external and type(env) is aec_to_parallel_wrapper:
        _streamline(env)
    return ParallelSimulator(source, env, is_stock=is_stock, is_external=is_external)


def _streamline(env: Any) -> None:
    """Speeds up PettingZoo's AEC-to-parallel wrapper in place, by removing redundant work."""
    # These wrappers repeat our own checks, and slow down every attribute lookup.
    while type(env.aec_env) in (OrderEnforcingWrapper, AssertOutOfBoundsWrapper):
        env.aec_env = env.aec_env.env
    # The converter computes an observation before each agent's move, and discards it.
    env.aec_env.last = partial(env.aec_env.last, observe=False)


def _registry(name: str, *, turn_based: bool) -> Registry:
    family = name.partition("/")[0]
    if family == "mpe":
        base.import_package("mpe2", "env.id")
    ids = pettingzoo.aec_registry if turn_based else pettingzoo.parallel_registry
    if name not in ids and name in pettingzoo.aec_registry:
        raise WrongLibraryError(CANNOT_BUILD(f"`{name}` is turn-based", "env.id", help=_API_FIX))
    make = partial(pettingzoo.make, "aec" if turn_based else "parallel")
    return Registry(list(ids), make, f"'pettingzoo[{family}]'")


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


class TurnSimulator(ZooSimulator):
    """A turn-based (AEC) PettingZoo env, called in the same order as by an `agent_iter` loop.

    A step is one agent's move, after which all agents observe and are rewarded.
    """

    lists_only_living = True
    _previous_obs: Any = None

    def reset(self, seed: int | None) -> TimeStep:
        self.env.reset(seed=seed)
        self._recount_armies()
        self._rewards = TurnRewards(self.habits.rewards_from)
        self._playing: list[str] = []
        self._infos: dict[str, Any] = {}
        """Each agent's info from `env.last()`, for the agents selected since the latest move."""
        return self._time_step(self._until_next_move({}, {}))

    def step(self, actions: ByAgent) -> TimeStep:
        env, played, resets = self.env, self._playing, self._resets.count
        env.step(self.to_env_action(actions))
        if self._resets.count > resets:
            message = "the env resets itself within a move, which hides how its episode ended"
            raise Fault(ENV_HABIT(message, "env.target", help="do not call `reset` in `step`"))
        self._rewards.add_move(getattr(env, "rewards", {}))
        self._rewards.add_pending(getattr(env, "_cumulative_rewards", {}))
        both_flags = self._expand_all(played, env.terminations, env.truncations)
        terminated, truncated = ({a: flags.get(a, False) for a in played} for flags in both_flags)
        is_over = is_done(ALL, env.terminations, env.truncations)
        self._infos = dict(env.infos) if is_over else {}
        obs = {} if is_over else self._until_next_move(terminated, truncated)
        step = self._time_step(obs, is_over=is_over or self._resets.count > resets)
        if self._resets.count == resets:
            self._rewards.add_pending(getattr(env, "_cumulative_rewards", {}), skip=obs)
        rewards = self._rewards.pay(self._spaces)
        if not step.playing and self.habits.rewards_from is None:
            if self._rewards.is_only_in_last():
                self.noticed |= {"paid_in_last"}
            if warning := self._rewards.disagreement():
                self.warn(warning)
        return step._replace(
            rewards=rewards, terminated=terminated, truncated=truncated, infos=self._infos
        )

    def to_time_step(self, observations: Any, infos: Any) -> TimeStep:
        self._recount_armies()
        env, mover = self.env, self.env.agent_selection
        obs = self._read_copy(mover, env.observe(mover), env.infos.get(mover), may_act=True)
        return TimeStep(self._with_waiting({mover: obs}, env.agents), env.agents, acting=[mover])

    def to_env_action(self, actions: ByAgent) -> Any:
        ((agent, action),) = actions.items()
        return self._spaces[agent].to_env(action)

    def _until_next_move(self, terminated: dict[str, Any], truncated: dict[str, Any]) -> ByAgent:
        """Steps done agents with None until a living agent is to move. Returns their observations.

        The living agent's is included. Writes the done agents' flags into the two arguments.
        """
        env, obs, resets = self.env, {}, self._resets.count
        for _ in range(len(self._spaces) + 1):
            if not env.agents or self._resets.count > resets:
                break
            agent = env.agent_selection
            raw, reward, termination, truncation, info = env.last()
            done = is_set(termination) or is_set(truncation)
            if done and agent in obs:  # the env keeps dead agents in `agents`
                break
            self._infos[agent] = copy(info)
            self._rewards.add_turn(agent, reward, done=done)
            obs[agent] = self._read_copy(agent, raw, info, may_act=not is_set(termination))
            if not done:
                break
            terminated[agent], truncated[agent] = termination, truncation
            try:
                env.step(None)
            except TypeError as error:
                message = f"the env fails at the empty move of `{agent}`, which is done: {error}"
                fix = "begin `step` with `_was_dead_step` for such an agent"
                raise Fault(ENV_HABIT(message, "env.target", help=fix)) from error
        return obs

    def _time_step(self, obs: ByAgent, *, is_over: bool = False) -> TimeStep:
        env, played, mover = self.env, self._playing, self.env.agent_selection
        listed = [] if is_over else env.agents
        self._playing = [a for a in listed if not is_done(a, env.terminations, env.truncations)]
        if self._playing and mover not in self._playing:
            message = f"it is the turn of `{mover}`, which is done, while others play on"
            fix = "an agent's empty move must pass the turn on, as `_was_dead_step` does"
            raise Fault(ENV_HABIT(message, "env.target", help=fix))
        obs = self._with_waiting(obs, dict.fromkeys([*played, *self._playing]))
        return TimeStep(obs, self._playing, acting=[mover])

    def _with_waiting(self, obs: ByAgent, agents: Iterable[str]) -> dict[str, Any]:
        """Returns `obs` plus `env.observe(agent)` for each of `agents` that `obs` lacks."""
        obs = dict(obs)
        for agent in agents:
            if self.habits.observe_waiting and agent not in obs:
                try:
                    raw = self.env.observe(agent)
                except Exception:  # the API's own loop never asks, so an env may refuse in any way
                    raw = None
                if raw is None and agent in self.env.agents:
                    self.noticed |= {"observe_waiting"}
                if isinstance(raw, np.ndarray) and raw is self._previous_obs:
                    self.noticed |= {"reused_array"}
                obs[agent] = self._read_copy(agent, raw, self.env.infos.get(agent))
        return {agent: parts for agent, parts in obs.items() if parts is not None}

    def _read_copy(self, agent: str, obs: Any, info: Any, *, may_act: bool = False) -> Any:
        """Returns a deep copy of the agent's observation and action mask, or None without `obs`."""
        if obs is None or agent not in self._spaces:
            return None
        self._previous_obs = obs
        return deepcopy(self._read(agent, obs, info, may_act=may_act))  # envs may reuse one array


class OpenSpielSimulator(TurnSimulator):
    """An OpenSpiel game through Shimmy 2, with that adapter's rewards and truncation corrected."""

    def __init__(self, source: EnvSource, env: Any, *, is_stock: bool, is_external: bool) -> None:
        super().__init__(source, env, is_stock=is_stock, is_external=is_external)
        # Shimmy's `last()` pays the final reward again for each player that has already left.
        self.habits = self.habits.model_copy(update={"rewards_from": "rewards"})

    def step(self, actions: ByAgent) -> TimeStep:
        game = self.env.unwrapped
        before = game.game_state.returns()

        def update_rewards() -> None:
            gains = np.subtract(game.game_state.returns(), before)
            game.rewards = dict(zip(game.possible_agents, gains.tolist(), strict=True))

        # It repeats the previous rewards while it collects the players' simultaneous actions.
        game._update_rewards = update_rewards
        # It counts deals against the limit on moves, and would end Kuhn poker after one move.
        game.game_length = -inf
        return super().step(actions)
