"""Copies each env's outcome into the arrays of one step, checking every value on the way."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS, NOT_FINITE
from shapewright.runtime.env.seating import Seat, as_yaml
from shapewright.runtime.env.simulator import Outcome, Simulator
from shapewright.runtime.env.values import Array, Column, WrongValueError, as_array, pick
from shapewright.shapes import Specs
from shapewright.shapes.keys import FLAGS, group_of, is_carried, nested

Mismatch = Callable[[str, Sequence[int] | None, str | None], object]


class Intake:
    """An absent agent has a blank observation, no reward, and counts as terminated."""

    def __init__(
        self, seen: Specs, after: Specs, seats: Mapping[str, Seat], mismatch: Mismatch
    ) -> None:
        self._columns = {key: Column(key, spec) for key, spec in {**seen, **after}.items()}
        self._seats = seats
        self._mismatch = mismatch
        self._sources: dict[str | None, list[tuple[Column, tuple[str, ...]]]] = {}
        for key in seen:
            if key != f"{group_of(key)}.mask":
                own = self._sources.setdefault(group_of(key), [])
                own.append((self._columns[key], nested(key)[1:]))
        self._groups = list(dict.fromkeys(seat.group for seat in seats.values()))
        self._checked = [column for own in self._sources.values() for column, _ in own]
        self._checked += [self._columns[f"{group}.reward"] for group in self._groups]
        self._arrays = {key: column.blank for key, column in self._columns.items()}
        envs = after["done"].batch[0].size
        self._steps = [0] * envs
        self.playing: list[list[str]] = [[] for _ in range(envs)]

    def begin(self, *, keep: bool) -> None:
        """New arrays, since a collector holds on to the last ones. A reset keeps what was seen."""
        self._arrays = {
            key: (self._arrays[key] if keep and is_carried(key) else column.blank).copy()
            for key, column in self._columns.items()
        }
        if not keep:
            for group in self._groups:
                self._arrays[f"{group}.terminated"][:] = True

    def take_reset(self, env: int, outcome: Outcome, simulator: Simulator) -> None:
        self._steps[env] = 0
        for key, column in self._columns.items():
            self._arrays[key][env] = column.blank[env]
        self.playing[env] = self._known(env, outcome.playing)
        if not self.playing[env]:
            raise Fault(ENV_DIFFERS(f"the env has no agents {self._when(env)}", "env"))
        self._see(env, self.playing[env], self.playing[env], outcome, simulator)

    def take_step(self, env: int, outcome: Outcome | None, simulator: Simulator) -> None:
        arrays = self._arrays
        if outcome is None:
            arrays["terminated"][env] = True
            return
        self._steps[env] += 1
        acted = self.playing[env]
        ended, cut_short = set(), []
        for agent in acted:
            group, place = self._seats[agent]
            reward = self._single(env, agent, "reward", outcome.rewards)
            terminated = bool(self._single(env, agent, "terminated", outcome.terminated))
            truncated = bool(self._single(env, agent, "truncated", outcome.truncated))
            # An agent that leaves with neither flag has no future to bootstrap from.
            terminated = terminated or not (truncated or agent in outcome.playing)
            arrays[f"{group}.reward"][env, place] = reward
            arrays[f"{group}.terminated"][env, place] = terminated
            arrays[f"{group}.truncated"][env, place] = truncated
            if terminated or truncated:
                ended.add(agent)
            if truncated and not terminated:
                cut_short.append(agent)
        # Many envs flag an agent and leave it in their list. It does not come back from that.
        gone = {a for flags in (outcome.terminated, outcome.truncated) for a in flags if flags[a]}
        playing = [a for a in self._known(env, outcome.playing) if a not in ended and a not in gone]
        self.playing[env] = playing
        if not playing:
            arrays["truncated" if cut_short else "terminated"][env] = True
        # Who is cut short by the episode's end is still alive, for whatever bootstraps from there.
        alive = playing or cut_short
        last_looks = [agent for agent in acted if agent in outcome.seen or agent in cut_short]
        self._see(env, list(dict.fromkeys([*alive, *last_looks])), alive, outcome, simulator)

    def finish(self) -> dict[str, Array]:
        arrays = self._arrays
        for prefix in ("", *(f"{group}." for group in self._groups)):
            done, terminated, truncated = (prefix + flag for flag in FLAGS)
            arrays[done] = arrays[terminated] | arrays[truncated]
        for column in self._checked:
            if outside := column.first_outside(arrays[column.key]):
                (env, *place), found = outside
                seat = (group_of(column.key), *place)
                agent = next((a for a, own in self._seats.items() if own == seat), None)
                raise self._fault(env, agent, column.key, WrongValueError(found))
        for group in self._groups:
            self._refuse_dead_ends(group)
        return arrays

    def _see(
        self, env: int, agents: list[str], alive: list[str], outcome: Outcome, simulator: Simulator
    ) -> None:
        for agent in agents:
            group, place = self._seats[agent]
            self._arrays[f"{group}.mask"][env, place] = agent in alive
            self._copy(env, agent, outcome.seen.get(agent), self._sources[group], (env, place))
        if None in self._sources:
            self._copy(env, None, simulator.state(), self._sources[None], (env,))

    def _copy(
        self,
        env: int,
        agent: str | None,
        given: Any,
        sources: list[tuple[Column, tuple[str, ...]]],
        index: tuple[int, ...],
    ) -> None:
        for column, path in sources:
            try:
                self._arrays[column.key][index] = column.checked(pick(given, path))
            except WrongValueError as error:
                array, batch = error.array, column.spec.shape[: len(index)]
                if array is not None:
                    self._mismatch(column.key, (*batch, *array.shape), str(array.dtype))
                else:
                    self._mismatch(column.key, None, None)
                raise self._fault(env, agent, column.key, error) from None

    def _single(self, env: int, agent: str, name: str, given: Mapping[str, Any]) -> Any:
        value = given.get(agent)
        if type(value) in (float, int, bool):
            return value
        try:
            array = as_array(value)
            if array.shape not in ((), (1,)):
                raise WrongValueError(f"{list(array.shape)} {array.dtype}")
        except WrongValueError as error:
            message = f"`{agent}` was given {error} for `{name}` {self._when(env)}, not one number"
            raise Fault(ENV_DIFFERS(message, "env")) from None
        return array.item()

    def _known(self, env: int, agents: Any) -> list[str]:
        for agent in agents:
            if agent not in self._seats:
                message = f"`{agent}` plays {self._when(env)}, but is not among the env's agents"
                raise Fault(ENV_DIFFERS(message, "env", help="add it to `possible_agents`"))
        return list(agents)

    def _refuse_dead_ends(self, group: str) -> None:
        """A policy must have something to choose. For those who will not act, anything goes."""
        column = self._columns.get(f"{group}.action_mask")
        if column is None:
            return
        masks = self._arrays[column.key]
        stuck = ~masks.reshape(*masks.shape[:2], -1).any(-1)
        for env, place in np.argwhere(stuck) if stuck.any() else ():
            for agent in self.playing[env]:
                if self._seats[agent] == (group, place):
                    message = f"`{agent}` has no legal action {self._when(env)}"
                    raise Fault(ENV_DIFFERS(message, f"specs.{column.key}"))
            masks[env, place] = True

    def _fault(self, env: int, agent: str | None, key: str, error: WrongValueError) -> Fault:
        spec = self._columns[key].spec.over()
        where = f"{f'for `{agent}` ' if agent else ''}{self._when(env)}"
        if str(error).endswith(("nan", "inf")):
            return Fault(NOT_FINITE(f"`{key}` holds {error} {where}", "env"))
        declared = f"{spec} {spec.dtype}" if error.array is not None else as_yaml(spec)
        fix = "declare what the env returns, or mend the env"
        if error.array is not None and error.array.shape == spec.shape:
            fix = f"declare `dtype: {error.array.dtype}`, and add a `cast` transform"
        return Fault(
            ENV_DIFFERS(
                f"`{key}` is declared as {declared}, but the env returned {error} {where}",
                f"specs.{key}",
                sizes=spec.sizes,
                help=fix,
            )
        )

    def _when(self, env: int) -> str:
        return f"at step {self._steps[env]} of env {env}" if self._steps[env] else "at a reset"
