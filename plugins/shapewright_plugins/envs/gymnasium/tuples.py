"""Gymnasium's convention for several agents: a Tuple of spaces, with one entry for each."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from shapewright.component import EnvSource
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS, ENV_HABIT
from shapewright.envs.values import MAPPINGS, Column
from shapewright.shapes import Specs
from shapewright.simulation import TimeStep
from shapewright_plugins.envs.base import PlainSimulator, is_set

_LIMITS = ("max_episode_steps", "_max_episode_steps", "max_steps", "_max_steps")


def has_several_agents(env: Any) -> bool:
    own = (env.observation_space, env.action_space)
    return all(isinstance(each, spaces.Tuple) for each in own) and len(own[0]) == len(own[1])


class TupleSimulator(PlainSimulator):
    """An env of the agents `agent_0`, `agent_1`, ... Even a dead one is sent an action."""

    def __init__(self, source: EnvSource, env: Any, *, is_lent: bool) -> None:
        super().__init__(source, env, is_stock=False, is_lent=is_lent)
        pairs = zip(env.observation_space, env.action_space, strict=True)
        names = {f"agent_{place}": pair for place, pair in enumerate(pairs)}
        self._spaces = {name: self._agent_spaces(name, *pair) for name, pair in names.items()}
        actions = {name: own.specs()["action"] for name, own in self._spaces.items()}
        self._idle = {name: Column("action", spec).blank for name, spec in actions.items()}
        limits = (getattr(getattr(env, "unwrapped", env), name, None) for name in _LIMITS)
        self.likely_time_limit = next((each for each in limits if type(each) is int), None)

    @property
    def agents(self) -> Sequence[str]:
        return list(self._spaces)

    def spaces(self, agent: str) -> Specs:
        return self._spaces[agent].specs()

    def review(self) -> Iterator[Diagnostic]:
        yield from super().review()
        limit = self.habits.stated_time_limit or 0
        if (own := self.likely_time_limit) and 0 < own < limit:
            message = (
                f"the env seems to end after {own:,} steps, before the {limit:,} of "
                "`env.time_limit`, so a termination at either step is a truncation"
            )
            fix = "set it to the env's own limit, or raise that in `env.args`"
            yield ENV_HABIT(message, "env.time_limit", help=fix).as_warning()

    def state(self) -> Any:
        with suppress(AttributeError, NotImplementedError):
            if callable(method := self.env.get_wrapper_attr("state")):
                return method()
        return None

    def step(self, actions: Mapping[str, NDArray[Any]]) -> TimeStep:
        resets, result = self._resets.count, self.env.step(self.sent(actions))
        observations, rewards, *flags, info = self.unpacked(result, "step", 5)
        ends, cuts = self._at_time_limit(*(self._each_or_shared(flag, "flags") for flag in flags))
        infos, shown = self._infos(info), self._each(observations, "observations")
        is_over = all(is_set(ends[agent]) or is_set(cuts[agent]) for agent in self._spaces)
        has_reset = is_over and self._has_reset_itself(resets)
        for agent in self._spaces if is_over else ():
            shown[agent] = self._last_observation(shown[agent], infos[agent], has_reset=has_reset)
        seen = self._seen(shown, {} if has_reset else infos, asks_masks=not is_over)
        paid = self._each_or_shared(rewards, "rewards")
        return TimeStep(seen, [] if has_reset else self.agents, paid, ends, cuts, infos=infos)

    def shown(self, observations: Any, infos: Any) -> TimeStep:
        shown = self._each(observations, "observations")
        return TimeStep(self._seen(shown, self._infos(infos), asks_masks=True), self.agents)

    def sent(self, actions: Mapping[str, NDArray[Any]]) -> Any:
        return tuple(own.sent(actions.get(a, self._idle[a])) for a, own in self._spaces.items())

    def _seen(
        self, observations: Mapping[str, Any], infos: Mapping[str, Any], *, asks_masks: bool
    ) -> dict[str, Any]:
        seen = {
            agent: own.seen(observations[agent], infos.get(agent))
            for agent, own in self._spaces.items()
            if observations[agent] is not None
        }
        if not (self._mask_method and asks_masks):
            return seen
        masks = self._each(self._mask_method(), "action masks")
        return {agent: self._with_mask(own, masks[agent]) for agent, own in seen.items()}

    def _each_or_shared(self, given: Any, what: str) -> dict[str, Any]:
        """Returns each agent's reward or flag. A single value holds for the whole team."""
        if _is_sequence(given) and len(given) != 1:
            return self._each(given, what)
        return dict.fromkeys(self._spaces, given)

    def _infos(self, info: Any) -> dict[str, Any]:
        """Returns each agent's info. A value with an entry for each agent is dealt out."""
        if not isinstance(info, MAPPINGS):
            return self._each(info, "infos") if info else dict.fromkeys(self._spaces)
        return {
            agent: {k: v[place] if self._is_for_each(v) else v for k, v in info.items()}
            for place, agent in enumerate(self._spaces)
        }

    def _each(self, values: Any, what: str) -> dict[str, Any]:
        if self._is_for_each(values):
            return dict(zip(self._spaces, values, strict=True))
        found = f"{len(values)}" if _is_sequence(values) else f"a `{type(values).__name__}` as its"
        message = f"the env returned {found} {what}, not one for each of {len(self._spaces)} agents"
        note = "spaces that are Tuples of one length are taken to have an entry for each agent"
        fix = "return a list; for one agent with such spaces, flatten its action in a wrapper"
        raise Fault(ENV_DIFFERS(message, "env", notes=[note], help=fix))

    def _is_for_each(self, values: Any) -> bool:
        return _is_sequence(values) and len(values) == len(self._spaces)


def _is_sequence(values: Any) -> bool:
    return isinstance(values, tuple | list) or (isinstance(values, np.ndarray) and values.ndim > 0)
