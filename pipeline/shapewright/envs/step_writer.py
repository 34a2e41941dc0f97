"""Copies what simulators return into the arrays of one step, checking every value on the way."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import ENV_DIFFERS, ENV_HABIT, NOT_FINITE
from shapewright.envs.agent_index import AgentSlot
from shapewright.envs.agent_status import AgentSignals, AgentStatus
from shapewright.envs.simulator import Simulator, TimeStep
from shapewright.envs.values import (
    Array,
    Column,
    WrongValueError,
    flat_mask,
    pick,
    single_numbers,
)
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import group_of, is_action_mask, is_observation, nested, under

Mismatch = Callable[[str, Sequence[int] | None, str | None], object]
Where = int | slice
"""The env of a plain simulator, or the envs of a batched one."""

_MASK = "action_mask"
_RESULTS = ("rewards", "terminated", "truncated")
_NUMBER = float | int | np.number | np.bool_


class StepWriter:
    """Writes what simulators return into one step's arrays.

    `begin`, then `take` from each simulator, then `finish`. An absent agent's row is blank,
    and one that is shown nothing while it waits, or is truncated, keeps what it saw last.
    """

    def __init__(
        self,
        specs: Specs,
        slots: Mapping[str, AgentSlot],
        mismatch: Mismatch,
        warn: Warn,
        *,
        first: int,
        respawn: bool | None,
        is_list_exact: bool,
    ) -> None:
        self._first_env, self._warn, self._respawn = first, warn, respawn
        roster = agent_axes(specs)
        self._slots = slots
        self._mismatch = mismatch
        self._envs = next(iter(specs.values())).batch[0].size
        self._columns: dict[str | None, list[Column]] = {}
        """What each group sees, and under None the state."""
        for key, spec in specs.items():
            if is_observation(key) or is_action_mask(key):
                action = specs.get(f"{group_of(key)}.action")
                self._columns.setdefault(group_of(key), []).append(Column(key, spec, action))
        self._arrays = {c.key: c.blank for own in self._columns.values() for c in own}
        self._is_turn_based = any(f"{group}.acting" in specs for group in roster)
        sizes = {group: axis.size for group, axis in roster.items()}
        self._status = AgentStatus(
            self._envs, sizes, respawn=bool(respawn), is_list_exact=is_list_exact
        )
        self._takes_mask = {
            group
            for group in roster
            if any(each.is_mask and each.is_given for each in self._columns[group])
            or any(under(key, f"{group}.observation.{_MASK}") for key in specs)
        }
        self._steps = np.zeros(self._envs, np.int64)

    def acting(self, env: int) -> list[str]:
        return [a for a, (g, place) in self._slots.items() if self._status.acting[g][env, place]]

    def refuse_lingering(self, env: int, agent: Any) -> None:
        """Raises a Fault if `agent`, whose action the env has asked for, was taken for dead."""
        group, place = self._slots.get(agent, (None, 0))
        if group and self._respawn is None and self._status.lingering[group][env, place]:
            raise self._respawn_fault(agent, f"the env wants its action {self._when(env)}")

    def begin(self, resetting: Array | None = None) -> None:
        """Makes new arrays, since a collector holds on to the last ones."""
        self._resetting = resetting
        self._arrays = {key: array.copy() for key, array in self._arrays.items()}
        self._signals = {
            group: AgentSignals.nothing(own.shape) for group, own in self._status.playing.items()
        }
        self._steps = self._steps + 1 if resetting is None else self._steps * ~resetting

    def count_steps(self, count: int) -> None:
        """For those that were taken in elsewhere."""
        self._steps += count

    def take(self, where: Where, time_step: TimeStep, simulator: Simulator) -> None:
        if strangers := [agent for agent in time_step.playing if agent not in self._slots]:
            message = (
                f"`{strangers[0]}` plays {self._when(where)}, but is not among the env's agents"
            )
            raise Fault(ENV_DIFFERS(message, "env", help="add it to `possible_agents`"))
        is_step, listed = self._resetting is None, time_step.playing
        if is_step and not time_step.rewards.keys() <= self._slots.keys():
            self._refuse_stray_rewards(where, time_step.rewards)
        for agent, (group, place) in self._slots.items():
            signals, index = self._signals[group], (where, place)
            has_played = isinstance(where, slice) or self._status.playing[group][index]
            if is_step and has_played:
                self._take_results(where, agent, time_step, _RESULTS)
            elif is_step:
                given = [n for n in _RESULTS if getattr(time_step, n).get(agent) is not None]
                self._take_results(where, agent, time_step, given)
            if agent not in listed and not (is_step and has_played):
                continue
            signals.listed[index] = (
                listed.get(agent)
                if isinstance(where, slice) and isinstance(listed, Mapping)
                else agent in listed
            )
            signals.on_turn[index] = time_step.acting is None or agent in time_step.acting
            if (seen := time_step.seen.get(agent)) is not None:
                signals.has_seen[index] = True
                if _MASK in seen and group not in self._takes_mask:
                    raise _undeclared_mask(agent, group, seen[_MASK], isinstance(where, slice))
                self._copy(where, agent, seen, self._columns[group], index)
        if None in self._columns:
            self._copy(where, None, simulator.state(), self._columns[None], (where,))

    def finish(self) -> dict[str, Array]:
        """Every key of a reset, or of a step's `next`."""
        status, resetting = self._status, self._resetting
        found = (
            status.step(self._signals)
            if resetting is None
            else status.reset(self._signals, resetting)
        )
        if resetting is not None and (empty := resetting & status.over()).any():
            raise Fault(ENV_DIFFERS(f"the env has no agents {self._when(empty.argmax())}", "env"))
        for group, signals in self._signals.items():
            self._refuse_hidden_turns(group)
            if not (signals.has_seen & status.present[group]).all():
                self._fill_unseen(group, found)
            if self._is_turn_based:
                found[f"{group}.acting"] = status.acting[group].copy()
            if resetting is None:
                self._refuse_revivals(group)
                self._refuse_rewards(group, found[f"{group}.reward"][..., 0])
        for column in (column for own in self._columns.values() for column in own):
            if outside := column.outside(self._arrays[column.key]):
                self._refuse(outside[0], column, outside[1])
            if column.is_mask:
                self._refuse_dead_ends(column)
        return self._arrays | found

    def _take_results(
        self, where: Where, agent: str, time_step: TimeStep, names: Sequence[str]
    ) -> None:
        group, place = self._slots[agent]
        signals = self._signals[group]
        for name in names:
            given = getattr(time_step, name).get(agent)
            getattr(signals, name)[where, place] = self._single(where, agent, name, given)
        signals.has_flags[where, place] = "terminated" in names

    def _fill_unseen(self, group: str, found: Mapping[str, Array]) -> None:
        status, has_seen = self._status, self._signals[group].has_seen
        is_new: Any
        keeps: Any
        if self._resetting is None:
            is_new, terminated = np.True_, found[f"{group}.terminated"][..., 0]
            keeps = ~has_seen & ~terminated
            if (is_cut := keeps & found[f"{group}.truncated"][..., 0]).any():
                self._warn_of_no_last_observation(is_cut, group)
        else:
            is_new, keeps = self._resetting[:, None], np.False_
        if (is_blind := status.acting[group] & ~has_seen & is_new).any():
            self._mismatch(self._columns[group][0].key, None, None)
            self._refuse(is_blind, self._columns[group][0], "none")
        is_blank = ~(status.present[group] & has_seen) & ~keeps & is_new
        for column in self._columns[group]:
            self._arrays[column.key][is_blank] = column.blank[is_blank]

    def _warn_of_no_last_observation(self, is_cut: Array, group: str) -> None:
        env, agent = self._first(is_cut, group)
        message = (
            f"`{agent}` is truncated {self._when(env)} with no last observation, so its value is "
            "bootstrapped from the one before"
        )
        fix = 'return it; an env that resets itself can put it in `info["final_observation"]`'
        self._warn(ENV_HABIT(message, f"specs.{group}.observation", help=fix).as_warning())

    def _copy(
        self, where: Where, agent: str | None, given: Any, columns: Iterable[Column], index: Any
    ) -> None:
        lead = (where.stop - where.start,) if isinstance(where, slice) else ()
        for column in columns:
            if not column.is_given:
                continue
            if column.is_mask and _MASK not in given:
                self._arrays[column.key][index] = False  # which is fine unless it is to act
                continue
            try:
                value = column.checked(pick(given, nested(column.key)[1:]), lead)
            except WrongValueError as error:
                array, batch = error.array, column.spec.shape[: len(index)]
                shape = None if array is None else (*batch, *array.shape[len(lead) :])
                self._mismatch(column.key, shape, None if array is None else str(array.dtype))
                raise self._fault(where, agent, column, error, lead) from None
            self._arrays[column.key][index] = value

    def _single(self, where: Where, agent: str, name: str, value: Any) -> Any:
        """Returns a reward or a flag: one number for each env."""
        lead = (where.stop - where.start,) if isinstance(where, slice) else ()
        if not lead and isinstance(value, _NUMBER):
            return value
        try:
            return single_numbers(value, lead)
        except WrongValueError as error:
            what = f"`{name.removesuffix('s')}` {self._when(where)}"
            message = f"`{agent}` was given {error} for {what}, not one number for each env"
            raise Fault(ENV_DIFFERS(message, "env")) from None

    def _refuse_rewards(self, group: str, rewards: Array) -> None:
        if (wrong := ~np.isfinite(rewards)).any():
            env, agent = self._first(wrong, group)
            where = f"for `{agent}` {self._when(env)}"
            raise Fault(
                NOT_FINITE(f"`{group}.reward` holds the value {rewards[wrong][0]} {where}", "env")
            )

    def _refuse_stray_rewards(self, where: Where, rewards: Mapping[str, Any]) -> None:
        for name, reward in rewards.items():
            if name not in self._slots and np.any(reward):
                message = f"`{name}` is paid {self._when(where)}, but is not among the env's agents"
                raise Fault(ENV_HABIT(message, "env", help="pay each agent under its own name"))

    def _refuse_revivals(self, group: str) -> None:
        if self._respawn is None and (wrong := self._status.revived[group]).any():
            env, agent = self._first(wrong, group)
            raise self._respawn_fault(agent, f"is no longer flagged {self._when(env)}")

    def _respawn_fault(self, agent: str | None, evidence: str) -> Fault:
        message = f"`{agent}` was done, but stays in `agents`, and {evidence}"
        fix = "set `env.respawn: true` if it lives on, or `false` if it is dead"
        return Fault(ENV_HABIT(message, "env.respawn", help=fix))

    def _refuse_hidden_turns(self, group: str) -> None:
        """Taken for a death at every move, a turn-based game would be learnt wrongly."""
        if (wrong := self._status.slipped_out[group] & self._status.playing[group]).any():
            env, agent = self._first(wrong, group)
            message = f"`{agent}` left without a done flag, and is back {self._when(env)}"
            fix = "for turns, use the AEC env itself, with `pettingzoo` and `turn_based: true`"
            raise Fault(ENV_DIFFERS(message, "env", help=fix))

    def _refuse_dead_ends(self, column: Column) -> None:
        """A policy must have something to choose. For those who will not act, anything goes."""
        masks, group = self._arrays[column.key], str(group_of(column.key))
        is_stuck = ~masks.reshape(*masks.shape[:2], -1).any(-1)
        if (wrong := is_stuck & self._status.acting[group]).any():
            env, agent = self._first(wrong, group)
            message = f"`{agent}` has no legal action, or no `{_MASK}`, {self._when(env)}"
            raise Fault(ENV_DIFFERS(message, f"specs.{column.key}"))
        masks[is_stuck] = column.blank[is_stuck]

    def _refuse(self, wrong: Array, column: Column, found: str) -> None:
        if wrong.any():
            env, agent = self._first(wrong, group_of(column.key))
            raise self._fault(env, agent, column, WrongValueError(found), ())

    def _first(self, wrong: Array, group: str | None) -> tuple[int, str | None]:
        env, *place = np.argwhere(wrong)[0][: 2 if group else 1]
        return env, next((a for a, slot in self._slots.items() if slot == (group, *place)), None)

    def _fault(
        self, where: Where, agent: str | None, column: Column, error: WrongValueError, lead: Any
    ) -> Fault:
        place = f"{f'for `{agent}` ' if agent else ''}{self._when(where)}"
        fix = "declare what the env returns, or mend the env; `shapewright probe` prints it"
        if str(error) == "none" and not self._is_turn_based:
            fix += "; agents that take turns need an AEC env, with `env.turn_based: true`"
        if agent and self._is_waiting(where, agent):
            fix += "; if only the agent on turn can be observed, set `env.observe_waiting: false`"
        return column.fault(error, place, lead, fix)

    def _is_waiting(self, where: Where, agent: str) -> bool:
        group, place = self._slots[agent]
        return not self._signals[group].on_turn[where, place].all()

    def _when(self, where: Any) -> str:
        env = where.start if isinstance(where, slice) else where
        step = self._steps[env]
        return f"at step {step} of env {self._first_env + env}" if step else "at a reset"


def _undeclared_mask(agent: str, group: str, mask: Any, is_batched: bool) -> Fault:
    """One that lies in `info` is in no space. Ignoring it would send illegal actions."""
    message = f"`{agent}` is given an `{_MASK}`, which is not declared"
    shape = list(np.shape(flat_mask(mask))[is_batched:])
    fix = f"declare it: `{{kind: binary, shape: {shape}}}`"
    note = "a mask is read from a Dict observation, from `info`, or from the method `action_masks`"
    fix += "; `env.ignore: [action_masks]` leaves the method out"
    return Fault(ENV_DIFFERS(message, f"specs.{group}.{_MASK}", notes=[note], help=fix))
