"""The simulators for PettingZoo's turn-based (AEC) API."""

from collections.abc import Iterable
from copy import copy, deepcopy
from math import inf
from typing import Any

import numpy as np

from shapewright.component import EnvSource
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_HABIT
from shapewright.simulation import TimeStep
from shapewright_plugins.envs.base import ByAgent, is_done, is_set
from shapewright_plugins.envs.pettingzoo.shared import ALL, ZooSimulator
from shapewright_plugins.envs.pettingzoo.turn_rewards import TurnRewards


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
    """An OpenSpiel game, played through Shimmy 2's PettingZoo wrapper.

    That wrapper repeats rewards and truncates some games early. This class corrects both.
    """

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
