"""PettingZoo's AEC API as a Simulator. It calls the env as a loop over `agent_iter` would."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import ENV_HABIT
from shapewright.simulation import TimeStep
from shapewright_plugins.envs.base import ByAgent, is_done, is_set
from shapewright_plugins.envs.pettingzoo.base import ALL, ZooSimulator


class TurnRewards:
    """Computes each move's rewards, so that an episode's rewards add up to what `last()` returns.

    An AEC env reports rewards both in `env.rewards` and from `last()`. Many get only one right.
    """

    def __init__(self, source: Literal["last", "rewards"] | None) -> None:
        self._source, self._has_changed_source = source, False
        self._by_rewards: dict[str, Any] = defaultdict(float)
        self._collected: dict[str, Any] = defaultdict(float)
        self._pending: dict[str, Any] = defaultdict(float)
        self._paid: dict[str, Any] = defaultdict(float)
        self._stale: dict[str, Any] = {}

    def add_move(self, rewards: ByAgent) -> None:
        """Records `env.rewards` after a move."""
        for agent, reward in rewards.items():
            self._by_rewards[agent] = self._by_rewards[agent] + _number(reward)

    def add_turn(self, agent: str, reward: Any, *, done: bool) -> None:
        """Records the reward from `last()`. The env may never clear it for a done agent."""
        self._collected[agent] = self._collected[agent] + _number(reward)
        self._pending[agent] = 0.0
        self._stale[agent] = _number(reward) if done else None

    def add_pending(self, cumulative: ByAgent, *, skip: Collection[str] = ()) -> None:
        """Records what `last()` will return to the waiting agents, to reward them without delay."""
        for agent, reward in cumulative.items():
            stale = self._stale.get(agent)
            if agent not in skip and (stale is None or is_set(reward != stale)):
                self._pending[agent] = _number(reward)

    def pay(self, agents: Iterable[str]) -> dict[str, Any]:
        """Returns the reward that each agent has earned since the previous call."""
        totals = {agent: self._by_last(agent) for agent in [*agents, *self._by_rewards]}
        if self._source is None and any(map(is_set, totals.values())):
            self._source, self._has_changed_source = "last", any(map(is_set, self._paid.values()))
        if self._source != "last":
            totals = {agent: self._by_rewards[agent] for agent in totals}
        rewards = {agent: total - self._paid[agent] for agent, total in totals.items()}
        self._paid |= totals
        return rewards

    def is_only_in_last(self) -> bool:
        return self._source == "last" and not any(map(is_set, self._by_rewards.values()))

    def disagreement(self) -> Diagnostic | None:
        """Returns a warning if the two sums differ, or an error if `env.rewards` was used first."""
        for agent, total in self._by_rewards.items():
            by_last = self._by_last(agent)
            if self._source and is_set(total) and not np.allclose(total, by_last, 1e-4, 1e-4):
                message = (
                    f"in one episode `last()` paid `{agent}` {by_last}, but its "
                    f"`rewards` add up to {total}"
                )
                fix = "fix the env, or set `env.rewards_from` to `last` or `rewards`"
                error = ENV_HABIT(message, "env.rewards_from", help=fix)
                if self._has_changed_source:
                    return error
                return replace(error, notes=("the rewards from `last()` are used",)).as_warning()
        return None

    def _by_last(self, agent: str) -> Any:
        return self._collected[agent] + self._pending[agent]


class TurnSimulator(ZooSimulator):
    """An AEC env. A step is one agent's move, after which all agents observe and are rewarded."""

    lists_only_living = True
    _previous_obs: Any = None

    def reset(self, seed: int | None) -> TimeStep:
        self.env.reset(seed=seed)
        self._recount_armies()
        self._rewards = TurnRewards(self.habits.rewards_from)
        self._playing: list[str] = []
        self._infos: dict[str, Any] = {}
        """The infos from `last()` since the latest move. The other agents' infos are stale."""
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
            if problem := self._rewards.disagreement():
                if problem.severity == "error":
                    raise Fault(problem)
                self.warn(problem)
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
        """Calls `last()` until a living agent is to move, and returns the observations.

        A done agent makes the API's empty move, which is not a frame. Its flags are set in place.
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
        """Returns `obs` with the observations of the other `agents`, where the env gives them."""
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
        """Reads and copies an observation, since `observe` may reuse one array for all agents."""
        if obs is None or agent not in self._spaces:
            return None
        self._previous_obs = obs
        return deepcopy(self._read(agent, obs, info, may_act=may_act))


def _number(reward: Any) -> Any:
    """Returns a reward as a float, or as a new array whose shape is checked later."""
    return float(reward) if isinstance(reward, float | int | np.number) else np.array(reward, float)
