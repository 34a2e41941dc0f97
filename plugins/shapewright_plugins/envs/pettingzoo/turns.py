"""PettingZoo's AEC API as a Simulator. It reads an env as the loop over `agent_iter` does."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import ENV_HABIT
from shapewright.simulation import TimeStep
from shapewright_plugins.envs.base import is_set
from shapewright_plugins.envs.pettingzoo.parallel import ZooSimulator


class TurnRewards:
    """Each move's rewards, such that an episode's add up to what `last()` gives over its turns.

    An env pays in two places, `rewards` and `last()`, and many keep only one of them right.
    """

    def __init__(self, source: Literal["last", "rewards"] | None) -> None:
        self._source, self._has_changed_source = source, False
        self._by_rewards: dict[str, Any] = defaultdict(float)
        self._collected: dict[str, Any] = defaultdict(float)
        self._uncollected: dict[str, Any] = defaultdict(float)
        self._paid: dict[str, Any] = defaultdict(float)
        self._stale: dict[str, Any] = {}

    def add_move(self, rewards: Mapping[str, Any]) -> None:
        """Takes the env's `rewards` after a move."""
        for agent, reward in rewards.items():
            self._by_rewards[agent] = self._by_rewards[agent] + _number(reward)

    def add_turn(self, agent: str, reward: Any, *, is_done: bool) -> None:
        """Takes what `last()` has given. An env may go on holding it for an agent that is done."""
        self._collected[agent] = self._collected[agent] + _number(reward)
        self._uncollected[agent] = 0.0
        self._stale[agent] = _number(reward) if is_done else None

    def expect(self, cumulative: Mapping[str, Any], *, but: Collection[str] = ()) -> None:
        """Takes what `last()` will give the agents that wait, so that they are paid at once."""
        for agent, reward in cumulative.items():
            stale = self._stale.get(agent)
            if agent not in but and (stale is None or is_set(reward != stale)):
                self._uncollected[agent] = _number(reward)

    def due(self, agents: Iterable[str]) -> dict[str, Any]:
        """Returns what each agent has earned since this was last asked."""
        totals = {agent: self._by_last(agent) for agent in [*agents, *self._by_rewards]}
        if self._source is None and any(map(is_set, totals.values())):
            self._source, self._has_changed_source = "last", any(map(is_set, self._paid.values()))
        if self._source != "last":
            totals = {agent: self._by_rewards[agent] for agent in totals}
        new = {agent: total - self._paid[agent] for agent, total in totals.items()}
        self._paid |= totals
        return new

    def is_only_in_last(self) -> bool:
        return self._source == "last" and not any(map(is_set, self._by_rewards.values()))

    def disagreement(self) -> Diagnostic | None:
        """Returns a warning if both have paid unlike sums, or an error if `rewards` paid first."""
        for agent, total in self._by_rewards.items() if self._source else ():
            if is_set(total) and not np.allclose(total, self._by_last(agent), 1e-4, 1e-4):
                message = (
                    f"in one episode `last()` paid `{agent}` {self._by_last(agent)}, but its "
                    f"`rewards` add up to {total}"
                )
                fix = "mend the env, or set `env.rewards_from` to `last` or `rewards`"
                found = ENV_HABIT(message, "env.rewards_from", help=fix)
                if self._has_changed_source:
                    return found
                return replace(found, notes=("`last()` is taken",)).as_warning()
        return None

    def _by_last(self, agent: str) -> Any:
        return self._collected[agent] + self._uncollected[agent]


class TurnSimulator(ZooSimulator):
    """A PettingZoo env in which agents take turns.

    A step is one move. Every agent is shown what follows it, and paid what it brings.
    """

    lists_only_living = True
    _observed: Any = None

    def reset(self, seed: int | None) -> TimeStep:
        self.env.reset(seed=seed)
        self._recount_armies()
        self._rewards = TurnRewards(self.habits.rewards_from)
        self._playing: list[str] = []
        self._infos: dict[str, Any] = {}
        """Those that `last()` has given since the last move. The others' are stale."""
        return self._time_step(self._until_next_move({}, {}))

    def step(self, actions: Mapping[str, NDArray[Any]]) -> TimeStep:
        env, played, resets = self.env, self._playing, self._resets.count
        env.step(self.sent(actions))
        if self._resets.count > resets:
            message = "the env resets itself within a move, which hides how its episode ended"
            raise Fault(ENV_HABIT(message, "env.target", help="leave `reset` to its caller"))
        self._rewards.add_move(getattr(env, "rewards", {}))
        self._rewards.expect(getattr(env, "_cumulative_rewards", {}))
        flags = self._for_each(played, env.terminations, env.truncations)
        ends, cuts = ({a: each.get(a, False) for a in played} for each in flags)
        is_over = is_set(env.terminations.get("__all__")) or is_set(env.truncations.get("__all__"))
        self._infos = dict(env.infos) if is_over else {}
        seen = {} if is_over else self._until_next_move(ends, cuts)
        time_step = self._time_step(seen, is_over=is_over or self._resets.count > resets)
        if self._resets.count == resets:
            self._rewards.expect(getattr(env, "_cumulative_rewards", {}), but=seen)
        rewards = self._rewards.due(self._spaces)
        is_open = not time_step.playing and self.habits.rewards_from is None
        if is_open and self._rewards.is_only_in_last():
            self.noticed |= {"paid_in_last"}
        if is_open and (found := self._rewards.disagreement()):
            if found.severity == "error":
                raise Fault(found)
            self.warn(found)
        return time_step._replace(
            rewards=rewards, terminated=ends, truncated=cuts, infos=self._infos
        )

    def shown(self, observations: Any, infos: Any) -> TimeStep:
        self._recount_armies()
        env, mover = self.env, self.env.agent_selection
        seen = {mover: self._copied(mover, env.observe(mover), env.infos.get(mover), may_act=True)}
        return TimeStep(self._with_waiting(seen, env.agents), env.agents, acting=[mover])

    def sent(self, actions: Mapping[str, NDArray[Any]]) -> Any:
        ((agent, action),) = actions.items()
        return self._spaces[agent].sent(action)

    def _until_next_move(self, ends: dict[str, Any], cuts: dict[str, Any]) -> dict[str, Any]:
        """Asks `last()` until an agent has a move to make. Returns what each was shown.

        The API has an agent that is done make one more, empty move. That is no frame.
        """
        env, seen, resets = self.env, {}, self._resets.count
        for _ in range(len(self._spaces) + 1):
            if not env.agents or self._resets.count > resets:
                break
            agent = env.agent_selection
            observation, reward, terminated, truncated, info = env.last()
            is_done = is_set(terminated) or is_set(truncated)
            if is_done and agent in seen:  # an env that leaves its dead in `agents`
                break
            self._infos[agent] = copy(info)
            self._rewards.add_turn(agent, reward, is_done=is_done)
            seen[agent] = self._copied(agent, observation, info, may_act=not is_set(terminated))
            if not is_done:
                break
            ends[agent], cuts[agent] = terminated, truncated
            try:
                env.step(None)
            except TypeError as error:
                message = f"the env fails at the empty move of `{agent}`, which is done: {error}"
                fix = "begin `step` with `_was_dead_step` for such an agent"
                raise Fault(ENV_HABIT(message, "env.target", help=fix)) from error
        return seen

    def _time_step(self, seen: Mapping[str, Any], *, is_over: bool = False) -> TimeStep:
        env, played = self.env, self._playing
        self._playing = [
            agent
            for agent in ([] if is_over else env.agents)
            if not (is_set(env.terminations.get(agent)) or is_set(env.truncations.get(agent)))
        ]
        mover = env.agent_selection
        if self._playing and mover not in self._playing:
            message = f"it is the turn of `{mover}`, which is done, while others play on"
            fix = "an agent's empty move must pass the turn on, as `_was_dead_step` does"
            raise Fault(ENV_HABIT(message, "env.target", help=fix))
        shown = self._with_waiting(seen, dict.fromkeys([*played, *self._playing]))
        return TimeStep(shown, self._playing, acting=[mover])

    def _with_waiting(self, seen: Mapping[str, Any], agents: Iterable[str]) -> dict[str, Any]:
        """Adds what the other agents see, as far as the env shows it."""
        found = dict(seen)
        for agent in agents if self.habits.observe_waiting else ():
            if agent not in seen:
                try:
                    observation = self.env.observe(agent)
                except Exception:  # the API's own loop never asks, so an env may refuse in any way
                    observation = None
                if observation is None and agent in self.env.agents:
                    self.noticed |= {"observe_waiting"}
                if isinstance(observation, np.ndarray) and observation is self._observed:
                    self.noticed |= {"reused_array"}
                found[agent] = self._copied(agent, observation, self.env.infos.get(agent))
        return {agent: each for agent, each in found.items() if each is not None}

    def _copied(self, agent: str, observation: Any, info: Any, *, may_act: bool = False) -> Any:
        """Returns a copy, since `observe` may fill the same array for the next agent."""
        if observation is None or agent not in self._spaces:
            return None
        self._observed = observation
        seen = self._seen_by(agent, observation, info, may_act=may_act)
        return deepcopy(seen)


def _number(reward: Any) -> Any:
    """Returns a copy. What is no single number is refused when it is written."""
    return float(reward) if isinstance(reward, float | int | np.number) else np.array(reward, float)
