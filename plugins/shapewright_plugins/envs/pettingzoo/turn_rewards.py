"""Works out the reward of each move in an env of PettingZoo's AEC API."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import ENV_HABIT
from shapewright_plugins.envs.base import ByAgent, is_set


class TurnRewards:
    """Computes each move's rewards in a turn-based env, to add up to what `env.last()` returns.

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
        for agent, reward in rewards.items():
            self._by_rewards[agent] = self._by_rewards[agent] + _number(reward)

    def add_turn(self, agent: str, reward: Any, *, done: bool) -> None:
        """Adds the reward that `env.last()` returned at the agent's turn to the agent's total."""
        self._collected[agent] = self._collected[agent] + _number(reward)
        self._pending[agent] = 0.0
        self._stale[agent] = _number(reward) if done else None  # the env may never clear it

    def add_pending(self, cumulative: ByAgent, *, skip: Collection[str] = ()) -> None:
        """Records the rewards that waiting agents have accrued, but not yet got from `last()`."""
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
        """Returns a warning if `env.rewards` and `last()` give different episode totals, or None.

        Raises a Fault instead if agents have already been given rewards from both sources.
        """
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
                    raise Fault(error)
                return replace(error, notes=("the rewards from `last()` are used",)).as_warning()
        return None

    def _by_last(self, agent: str) -> Any:
        return self._collected[agent] + self._pending[agent]


def _number(reward: Any) -> Any:
    return float(reward) if isinstance(reward, float | int | np.number) else np.array(reward, float)
