"""Pads the agents of a group to one size, so that all that follows sees them as alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.shapes import Spec, Specs
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.keys import nested
from shapewright.shapes.padding import is_padding_mask, own_part
from shapewright.simulation.agent_index import AgentIndex, fits_space
from shapewright.simulation.encoding import encoder
from shapewright.simulation.simulator import ExternalEnvSimulator, NativeSpace, TimeStep
from shapewright.simulation.values import Array, Column, WrongValueError, pick

_ACTION, _MASK = "action", "action_mask"


class _Padding:
    """One agent's part of one key."""

    def __init__(self, agent: str, key: str, spec: Spec, size: int) -> None:
        self.agent, self.size, self.whole = agent, size, spec.over()
        self.own = Column(key, own_part(self.whole, size))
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
            fix = "give each agent's own size, in the env's order, and bounds that hold for all"
            raise Fault(ENV_DIFFERS(message, f"specs.{key}.agent_sizes", help=fix))


class PaddedSimulator(ExternalEnvSimulator):
    """A plain simulator whose agents' values are padded, and whose actions are cut to size.

    The env's own `action_mask` is padded too, with what rules out the missing classes.
    """

    def __init__(
        self,
        make: Callable[[], Any],
        patterns: Mapping[str, Sequence[str]],
        specs: Specs,
    ) -> None:
        self._inner = make()
        self._inner.warn = lambda found: self.warn(found)
        self.lists_only_living = self._inner.lists_only_living
        self._paddings: dict[str, dict[str, _Padding]] = {a: {} for a in self._inner.agents}
        self._encoders: dict[str, Callable[[Array], Array]] = {}
        with ExitStack() as cleanup:
            cleanup.callback(self.close)
            index = AgentIndex(self._inner, patterns, specs)
            if problems := list(index.miscounted()):
                raise Fault(*problems)
            for key, spec in specs.items():
                if spec.agent_sizes and not is_padding_mask(key, spec):
                    members = index.members[nested(key)[0]]
                    for agent, size in zip(members, spec.agent_sizes, strict=True):
                        self._pad(agent, key, specs, size)
            cleanup.pop_all()

    def _pad(self, agent: str, key: str, specs: Specs, size: int) -> None:
        name, own = key.partition(".")[2], self._paddings[agent]
        own[name] = _Padding(agent, key, specs[key], size)
        if live := self._inner.spaces(agent).get(name):
            own[name].require_space(live)
        if name == _ACTION:
            self._encoders[agent] = encoder(own[name].own.spec, live)
            if not is_padding_mask(mask := f"{key}_mask", specs[mask]):
                own[_MASK] = _Padding(agent, mask, specs[mask], size)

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
