"""Pads the agents of a group to one size, so that all that follows sees them as alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.envs.agent_index import AgentIndex, fits_space
from shapewright.envs.encoding import encoder
from shapewright.envs.simulator import ExternalEnvSimulator, NativeSpace, TimeStep
from shapewright.envs.values import Array, Column, WrongValueError, pick
from shapewright.shapes import Spec, Specs
from shapewright.shapes.bounds import PERHAPS_NO_LIMIT, PerAgentAction, without_huge_bounds
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.padding import is_padding_mask, own_part
from shapewright.shapes.spec import compact_bound

_ACTION, _MASK = "action", "action_mask"
_FLOAT32_ROUNDING = 2e-7


class _Padding:
    """One agent's part of one key."""

    def __init__(self, agent: str, key: str, spec: Spec, place: int, size: int) -> None:
        self.agent, self.size, self.whole = agent, size, spec.over()
        own = self.whole
        if isinstance(spec, PerAgentAction):
            low, high = spec.agent_lows[place], spec.agent_highs[place]
            own = replace(own, low=compact_bound(low), high=compact_bound(high))
            self.whole = replace(self.whole, low=None, high=None)  # each agent is clipped apart
        self.own = Column(key, own_part(own, size))
        self._blank = Column(key, self.whole).blank

    def padded(self, value: Any) -> Array:
        try:
            own = self.own.checked(value)
        except WrongValueError as error:
            fix = "mend its entry in `agent_sizes`"
            raise self.own.fault(error, f"for `{self.agent}`", (), fix) from None
        if self.whole.is_index:
            return own
        whole = np.zeros_like(self._blank) if self.own.is_mask else self._blank.copy()
        whole[..., : self.size] = own
        return whole

    def require_space(self, live: Spec) -> None:
        if not fits_space(self.own.key, self.own.spec, live):
            key = self.own.key
            message = (
                f"`agent_sizes` declares `{key}` as {as_yaml(self.own.spec)} for `{self.agent}`, "
                f"but its space is {as_yaml(live)}"
            )
            fix = "give each agent's own size, in the env's order"
            if live.kind == "continuous" and live.feature_shape == self.own.spec.feature_shape:
                fix = "declare the widest agent's bounds, and leave `env.action_bounds` at `auto`"
            raise Fault(ENV_DIFFERS(message, f"specs.{key}.agent_sizes", help=fix))


class PaddedSimulator(ExternalEnvSimulator):
    """A plain simulator whose agents' values are padded, and whose actions are cut to size.

    The env's own `action_mask` is padded too, with what rules out the missing classes.
    With `own_bounds`, each agent's continuous action has the bounds of the agent's own space.
    """

    def __init__(
        self,
        make: Callable[[], Any],
        patterns: Mapping[str, Sequence[str]],
        specs: Specs,
        *,
        own_bounds: bool,
    ) -> None:
        self._inner = make()
        self._inner.warn = lambda found: self.warn(found)
        self.lists_only_living = self._inner.lists_only_living
        self.is_seeded_when_made = self._inner.is_seeded_when_made
        self._paddings: dict[str, dict[str, _Padding]] = {a: {} for a in self._inner.agents}
        self._encoders: dict[str, Callable[[Array], Array]] = {}
        self.per_agent_actions: dict[str, PerAgentAction] = {}
        """The actions, by group, in which some agent's bounds are not the declared ones."""
        with ExitStack() as cleanup:
            cleanup.callback(self.close)
            index = AgentIndex(self._inner, patterns, specs)
            if problems := list(index.miscounted()):
                raise Fault(*problems)
            for key, spec in specs.items():
                if spec.agent_sizes and not is_padding_mask(key, spec):
                    group, _, name = key.partition(".")
                    members = index.members[group]
                    if own_bounds and name == _ACTION and spec.kind == "continuous":
                        spaces = [index.spaces[agent][_ACTION] for agent in members]
                        if action := _with_own_bounds(spec.over(), spaces):
                            self.per_agent_actions[group] = action
                    for place, agent in enumerate(members):
                        self._pad(agent, key, specs, place)
            cleanup.pop_all()

    def _pad(self, agent: str, key: str, specs: Specs, place: int) -> None:
        group, _, name = key.partition(".")
        own, size = self._paddings[agent], specs[key].agent_sizes[place]
        action = self.per_agent_actions.get(group) if name == _ACTION else None
        own[name] = _Padding(agent, key, action or specs[key], place, size)
        if live := self._inner.spaces(agent).get(name):
            own[name].require_space(live)
        if name == _ACTION:
            self._encoders[agent] = encoder(own[name].own.spec, live)
            if not is_padding_mask(mask := f"{key}_mask", specs[mask]):
                own[_MASK] = _Padding(agent, mask, specs[mask], place, size)

    @property
    def has_own_generator(self) -> bool:  # type: ignore[override]
        return bool(self._inner.has_own_generator)

    @property
    def agents(self) -> Sequence[str]:
        return list(self._paddings)

    def spaces(self, agent: str) -> Specs:
        padded = {name: padding.whole for name, padding in self._paddings[agent].items()}
        spaces = {**self._inner.spaces(agent), **padded}
        if _ACTION in padded and _MASK not in padded:
            spaces.pop(_MASK, None)  # its first value brings the message that it is not declared
        return spaces

    def native_spaces(self, agent: str) -> Mapping[str, NativeSpace]:
        return dict(self._inner.native_spaces(agent))

    def reset(self, seed: int | None) -> TimeStep:
        return self._padded(self._inner.reset(seed))

    def step(self, actions: Mapping[str, Array]) -> TimeStep:
        return self._padded(self._inner.step(self._cut(actions)))

    def shown(self, observations: Any, infos: Any) -> TimeStep:
        return self._padded(self._inner.shown(observations, infos))

    def sent(self, actions: Mapping[str, Array]) -> Any:
        return self._inner.sent(self._cut(actions))

    def review(self) -> Iterable[Diagnostic]:
        return list(self._inner.review())

    def generators(self) -> list[Any]:
        return list(self._inner.generators())

    def needs_every_seed(self) -> bool:
        return bool(self._inner.needs_every_seed())

    def state(self) -> Any:
        return self._inner.state()

    def picture(self) -> Any:
        return self._inner.picture()

    def close(self) -> None:
        self._inner.close()

    def _cut(self, actions: Mapping[str, Array]) -> dict[str, Array]:
        sent = dict(actions)
        for agent in actions.keys() & self._encoders.keys():
            padding, action = self._paddings[agent][_ACTION], actions[agent][None]
            action = action if padding.whole.is_index else action[..., : padding.size]
            padding.own.refuse_unsendable(action)
            sent[agent] = self._encoders[agent](action)[0, ...]
        return sent

    def _padded(self, time_step: TimeStep) -> TimeStep:
        seen = dict(time_step.seen)
        for agent in seen.keys() & self._paddings.keys():
            for name, padding in self._paddings[agent].items():
                if name != _ACTION:
                    seen[agent] = _changed(seen[agent], tuple(name.split(".")), padding.padded)
        return time_step._replace(seen=seen)


def _with_own_bounds(declared: Spec, spaces: Sequence[Spec]) -> PerAgentAction | None:
    """Returns the action with each agent's own bounds, or None if they are the declared ones.

    A declared bound that lies strictly inside every agent's range narrows the range on purpose,
    and stays. So does a declared bound where the agent's space has none.
    """
    if [space.feature_shape for space in spaces] != [(size,) for size in declared.agent_sizes]:
        return None  # `require_space` names the agent
    spaces = [without_huge_bounds(space, PERHAPS_NO_LIMIT) for space in spaces]

    def bounds(side: str, sign: int) -> tuple[Array, Array]:
        """Returns the declared and the agents' bounds. `sign` turns lower ones into upper ones."""
        stated, own = np.full((2, len(spaces), declared.width), inf)
        if (bound := getattr(declared, side)) is not None:
            stated[:] = sign * np.asarray(bound)
        for row, space in zip(own, spaces, strict=True):
            if (bound := getattr(space, side)) is not None:
                row[: space.width] = sign * np.asarray(bound)
        is_same = np.isclose(stated, own, rtol=_FLOAT32_ROUNDING, atol=0)
        reached = stated[is_same | (stated > own)]
        takes_own = np.isin(stated, reached) & np.isfinite(own) & ~is_same
        own[~takes_own] = stated[~takes_own]
        return sign * stated, sign * own

    (low, lows), (high, highs) = bounds("low", -1), bounds("high", 1)
    if (lows > highs).any() or ((lows == low).all() and (highs == high).all()):
        return None
    return PerAgentAction(
        **vars(declared),
        agent_lows=tuple(map(tuple, lows.tolist())),
        agent_highs=tuple(map(tuple, highs.tolist())),
    )


def _changed(value: Any, path: tuple[str, ...], change: Callable[[Any], Any]) -> Any:
    """Returns a nested value with one leaf changed. If it lacks that, the step's writer says so."""
    if not path:
        return change(value)
    try:
        inner = _changed(pick(value, path[:1]), path[1:], change)
    except WrongValueError:
        return value
    parts = {str(n): part for n, part in enumerate(value)} if isinstance(value, tuple) else value
    return {**parts, path[0]: inner}
