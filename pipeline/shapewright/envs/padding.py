"""Pads the observations and actions of a group's agents to one size."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.envs.agent_index import AgentIndex, fits_space
from shapewright.envs.encoding import encoder
from shapewright.envs.env_setup import Names
from shapewright.envs.simulator import ExternalEnvSimulator, TimeStep
from shapewright.envs.validation import value_fault
from shapewright.envs.values import Array, Column, WrongValueError, pick
from shapewright.shapes import Spec, Specs
from shapewright.shapes.bounds import PERHAPS_NO_LIMIT, PerAgentAction, without_huge_bounds
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.padding import is_padding_mask, unpadded
from shapewright.shapes.spec import compact_bound

_ACTION, _MASK = "action", "action_mask"
_FLOAT32_ROUNDING = 2e-7
_FORWARDED = {"native_spaces", "review", "generators", "needs_every_seed", "state", "render"}
"""The methods of a simulator that padding does not affect."""


class _Padding:
    """Checks one agent's observation or mask at its own `size`, and pads it to the group's size."""

    def __init__(self, agent: str, key: str, spec: Spec, position: int, size: int) -> None:
        self.agent, self.size, self.padded_spec = agent, size, spec.over()
        agent_spec = self.padded_spec
        if isinstance(spec, PerAgentAction):
            low, high = spec.agent_lows[position], spec.agent_highs[position]
            agent_spec = replace(agent_spec, low=compact_bound(low), high=compact_bound(high))
            # Each agent's action is clipped to that agent's bounds instead.
            self.padded_spec = replace(self.padded_spec, low=None, high=None)
        self.column = Column(key, unpadded(agent_spec, size))
        self._blank = Column(key, self.padded_spec).blank

    def padded(self, value: Any) -> Array:
        try:
            array = self.column.checked(value)
        except WrongValueError as error:
            fix = "fix its entry in `agent_sizes`"
            raise value_fault(self.column, error, f"for `{self.agent}`", fix=fix) from None
        if self.padded_spec.is_index:
            return array
        result = np.zeros_like(self._blank) if self.column.is_mask else self._blank.copy()
        result[..., : self.size] = array
        return result

    def require_space(self, live: Spec) -> None:
        key, spec = self.column.key, self.column.spec
        if not fits_space(key, spec, live):
            message = f"`agent_sizes` declares `{key}` as {as_yaml(spec)} for `{self.agent}`, "
            message += f"but its space is {as_yaml(live)}"
            fix = "give each agent's own size, in the env's order"
            if live.kind == "continuous" and live.feature_shape == spec.feature_shape:
                fix = "declare the widest agent's bounds, and leave `env.action_bounds` at `auto`"
            raise Fault(ENV_DIFFERS(message, f"specs.{key}.agent_sizes", help=fix))


class PaddedSimulator(ExternalEnvSimulator):
    """Wraps a single-env simulator: pads its observations, and trims actions to each agent's size.

    The env's `action_mask` is padded with False, which rules out the actions that an agent lacks.
    With `own_bounds`, each agent's continuous action takes the bounds of that agent's space.
    """

    def __init__(
        self, make: Callable[[], Any], patterns: Names, specs: Specs, *, own_bounds: bool
    ) -> None:
        self._inner = make()
        self._inner.warn = lambda warning: self.warn(warning)
        for name in (*_FORWARDED, "lists_only_living", "is_seeded_when_made"):
            setattr(self, name, getattr(self._inner, name))
        self._paddings: dict[str, dict[str, _Padding]] = {a: {} for a in self._inner.agents}
        self._encoders: dict[str, Callable[[Array], Array]] = {}
        self.per_agent_actions: dict[str, PerAgentAction] = {}
        """By group, an action spec with each agent's own bounds, if not the declared ones."""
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
                        if action := _per_agent_action(spec.over(), spaces):
                            self.per_agent_actions[group] = action
                    for position, agent in enumerate(members):
                        self._pad(agent, key, specs, position)
            cleanup.pop_all()

    def _pad(self, agent: str, key: str, specs: Specs, position: int) -> None:
        group, _, name = key.partition(".")
        paddings, size = self._paddings[agent], specs[key].agent_sizes[position]
        action = self.per_agent_actions.get(group) if name == _ACTION else None
        paddings[name] = _Padding(agent, key, action or specs[key], position, size)
        if live := self._inner.spaces(agent).get(name):
            paddings[name].require_space(live)
        if name == _ACTION:
            self._encoders[agent] = encoder(paddings[name].column.spec, live)
            if not is_padding_mask(mask := f"{key}_mask", specs[mask]):
                paddings[_MASK] = _Padding(agent, mask, specs[mask], position, size)

    @property
    def has_own_generator(self) -> bool:  # type: ignore[override]
        return bool(self._inner.has_own_generator)

    @property
    def agents(self) -> Sequence[str]:
        return list(self._paddings)

    def spaces(self, agent: str) -> Specs:
        padded = {name: padding.padded_spec for name, padding in self._paddings[agent].items()}
        spaces = {**self._inner.spaces(agent), **padded}
        if _ACTION in padded and _MASK not in padded:
            spaces.pop(_MASK, None)  # the undeclared mask is reported when its first value arrives
        return spaces

    def reset(self, seed: int | None) -> TimeStep:
        return self._padded(self._inner.reset(seed))

    def step(self, actions: Mapping[str, Array]) -> TimeStep:
        return self._padded(self._inner.step(self._trimmed(actions)))

    def to_time_step(self, observations: Any, infos: Any) -> TimeStep:
        return self._padded(self._inner.to_time_step(observations, infos))

    def to_env_action(self, actions: Mapping[str, Array]) -> Any:
        return self._inner.to_env_action(self._trimmed(actions))

    def close(self) -> None:
        self._inner.close()

    def _trimmed(self, actions: Mapping[str, Array]) -> dict[str, Array]:
        trimmed = dict(actions)
        for agent in actions.keys() & self._encoders.keys():
            padding, action = self._paddings[agent][_ACTION], actions[agent][None]
            action = action if padding.padded_spec.is_index else action[..., : padding.size]
            padding.column.refuse_unsendable(action)
            trimmed[agent] = self._encoders[agent](action)[0, ...]
        return trimmed

    def _padded(self, time_step: TimeStep) -> TimeStep:
        obs = dict(time_step.obs)
        for agent in obs.keys() & self._paddings.keys():
            for name, padding in self._paddings[agent].items():
                if name != _ACTION:
                    obs[agent] = _map_leaf(obs[agent], tuple(name.split(".")), padding.padded)
        return time_step._replace(obs=obs)


def _per_agent_action(declared: Spec, spaces: Sequence[Spec]) -> PerAgentAction | None:
    """Returns the action spec with per-agent bounds, or None if all equal the declared bounds.

    A declared bound is kept where the agent's space has none. It is also kept if it lies strictly
    inside every agent's range, because the user then narrowed the range on purpose.
    """
    if [space.feature_shape for space in spaces] != [(size,) for size in declared.agent_sizes]:
        return None  # `require_space` names the agent
    spaces = [without_huge_bounds(space, PERHAPS_NO_LIMIT) for space in spaces]

    def bounds(side: str, sign: int) -> tuple[Array, Array]:
        """Returns the agents' declared action bounds, and those to use. `sign` is -1 for `low`."""
        stated, actual = np.full((2, len(spaces), declared.width), inf)
        if (bound := getattr(declared, side)) is not None:
            stated[:] = sign * np.asarray(bound)
        for row, space in zip(actual, spaces, strict=True):
            if (bound := getattr(space, side)) is not None:
                row[: space.width] = sign * np.asarray(bound)
        is_same = np.isclose(stated, actual, rtol=_FLOAT32_ROUNDING, atol=0)
        reached = stated[is_same | (stated > actual)]
        use_actual = np.isin(stated, reached) & np.isfinite(actual) & ~is_same
        actual[~use_actual] = stated[~use_actual]
        return sign * stated, sign * actual

    (low, lows), (high, highs) = bounds("low", -1), bounds("high", 1)
    if (lows > highs).any() or ((lows == low).all() and (highs == high).all()):
        return None
    return PerAgentAction(
        **vars(declared),
        agent_lows=tuple(map(tuple, lows.tolist())),
        agent_highs=tuple(map(tuple, highs.tolist())),
    )


def _map_leaf(value: Any, path: tuple[str, ...], change: Callable[[Any], Any]) -> Any:
    if not path:
        return change(value)
    try:
        inner = _map_leaf(pick(value, path[:1]), path[1:], change)
    except WrongValueError:
        return value
    parts = {str(n): part for n, part in enumerate(value)} if isinstance(value, tuple) else value
    return {**parts, path[0]: inner}
