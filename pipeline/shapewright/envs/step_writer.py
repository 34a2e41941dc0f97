"""Converts between a simulator's values, by agent name, and a step's `[env, agent]` arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS, ENV_HABIT
from shapewright.envs.agent_index import AgentIndex
from shapewright.envs.agent_status import AgentSignals, AgentStatus
from shapewright.envs.encoding import encoder
from shapewright.envs.env_setup import EnvSetup
from shapewright.envs.simulator import Simulator, TimeStep
from shapewright.envs.validation import FIX, StepValidator, info_value, metric_values, value_fault
from shapewright.envs.values import Array, Column, WrongValueError, flat_mask, pick, single_numbers
from shapewright.shapes.keys import group_of, nested, under

Where = int | slice
"""Which envs of the batch a simulator holds: an index, or a slice for a `BatchSimulator`."""

_MASK = "action_mask"
_RESULTS = ("rewards", "terminated", "truncated")
_RETURN_FINAL = 'return it; an env that resets itself can put it in `info["final_observation"]`'
_NUMBER = float | int | np.number | np.bool_


class StepWriter:
    """Collects the simulators' per-agent values into the `[env, agent, ...]` arrays of one step.

    Call `begin`, then `write` for each simulator, then `finish`. A dead agent's row holds filler.
    An agent that gets no observation while it waits, or when it is truncated, keeps its last one.
    """

    def __init__(self, simulator: Simulator, setup: EnvSetup) -> None:
        """Raises a Fault unless the simulator's agents form the declared groups."""
        specs, respawn = setup.specs, setup.habits.respawn
        index = AgentIndex(simulator, setup.patterns, specs)
        if problems := list(index.misplaced()):
            for group, members in index.members.items():
                setup.mismatch(f"{group}.mask", (setup.envs, len(members)), "bool")
            raise Fault(*problems)
        is_list_exact = simulator.lists_only_living
        self._setup, self._respawn, self.index, self._slots = setup, respawn, index, index.slots
        self._status = AgentStatus(specs, respawn=bool(respawn), is_list_exact=is_list_exact)
        self.validator = StepValidator(specs, self._status, index.members, setup.first_env)
        self._when = self.validator.when
        self._columns: dict[str | None, list[Column]] = {}
        """By group, the validators of observations and masks. The global state's are under None."""
        for column in self.validator.columns:
            self._columns.setdefault(group_of(column.key), []).append(column)
        self._arrays = {column.key: column.blank for column in self.validator.columns}
        self._is_turn_based = any(f"{group}.acting" in specs for group in self._status.playing)
        self._groups_with_mask = {
            group
            for group in self._status.playing
            if any(column.is_mask and column.is_given for column in self._columns[group])
            or any(under(key, f"{group}.observation.{_MASK}") for key in specs)
        }
        self._encoders: dict[str, Callable[[Any], Any]] = {}
        self._info_entries = [
            (key, key.split(".", 2)[2], agent, place)
            for agent, (group, place) in self._slots.items()
            for key in self.validator.infos
            if key.startswith(f"{group}.")
        ]

    def acting(self, env: int) -> list[str]:
        """Returns the names of the agents that must act next in an env."""
        return [a for a, (g, place) in self._slots.items() if self._status.acting[g][env, place]]

    def encode(self, actions: Mapping[str, Array]) -> dict[str, Array]:
        """Converts `[env, agent, ...]` actions by group to the env's own spaces, by agent name."""
        self.validator.check_actions(actions)
        return {a: self._encoders[a](actions[g][:, place]) for a, (g, place) in self._slots.items()}

    def refuse_lingering(self, env: int, agent: Any) -> None:
        """Raises a Fault if the env has asked for the action of an agent that counts as dead."""
        group, place = self._slots.get(agent, (None, 0))
        if group and self._respawn is None and self._status.lingering[group][env, place]:
            raise _respawn_fault(f"`{agent}`", f"the env wants its action {self._when(env)}")

    def begin(self, reset_mask: Array | None = None) -> None:
        """Starts new arrays for a step or, given a mask, for a reset of the envs that are True."""
        self._reset_mask = reset_mask
        self._arrays = {key: array.copy() for key, array in self._arrays.items()}
        self._signals = {g: AgentSignals.zeros(a.shape) for g, a in self._status.playing.items()}
        self.infos = {k: np.full(spec.shape, np.nan) for k, spec in self.validator.infos.items()}
        """This step's `env.metrics` values by `GROUP.info.NAME`. NaN where the env gave none."""
        self.validator.begin(reset_mask)

    def write(self, where: Where, time_step: TimeStep, simulator: Simulator) -> None:
        """Copies one simulator's reset or step into the rows `where` of the current arrays."""
        is_step, listed = self._reset_mask is None, time_step.playing
        if unknown := [agent for agent in listed if agent not in self._slots]:
            message = f"`{unknown[0]}` plays {self._when(where)}, but is not among the env's agents"
            raise Fault(ENV_DIFFERS(message, "env", help="add it to `possible_agents`"))
        if is_step and not time_step.rewards.keys() <= self._slots.keys():
            self._refuse_stray_rewards(where, time_step.rewards)
        is_batch = isinstance(where, slice)
        for agent, (group, place) in self._slots.items():
            signals, index = self._signals[group], (where, place)
            has_played = is_step and (is_batch or self._status.playing[group][index])
            if has_played:
                self._write_results(where, agent, time_step, _RESULTS)
            elif is_step:
                names = [n for n in _RESULTS if getattr(time_step, n).get(agent) is not None]
                self._write_results(where, agent, time_step, names)
            if agent not in listed and not has_played:
                continue
            if is_batch and isinstance(listed, Mapping):
                signals.listed[index] = listed.get(agent)
            else:
                signals.listed[index] = agent in listed
            signals.on_turn[index] = time_step.acting is None or agent in time_step.acting
            if (observation := time_step.obs.get(agent)) is not None:
                signals.has_observation[index] = True
                if _MASK in observation and group not in self._groups_with_mask:
                    raise _undeclared_mask(agent, group, observation[_MASK], is_batch)
                self._copy(agent, observation, self._columns[group], index)
        if None in self._columns:
            self._copy(None, simulator.state(), self._columns[None], (where,))
        if is_step and self._info_entries:
            self._write_infos(where, time_step.infos)

    def finish(self) -> dict[str, Array]:
        """Returns all arrays of the reset or the step, validated."""
        status, reset_mask = self._status, self._reset_mask
        if not self._encoders:  # only now, so that the trace gets a wrong shape from a real value
            self._build_encoders()
        if reset_mask is None:
            step = status.step(self._signals)
        else:
            step = status.reset(self._signals, reset_mask)
            if (empty := reset_mask & status.over()).any():
                message = f"the env has no agents {self._when(empty.argmax())}"
                raise Fault(ENV_DIFFERS(message, "env"))
        for group, signals in self._signals.items():
            self._refuse_hidden_turns(group)
            if not (signals.has_observation & status.present[group]).all():
                self._fill_missing_observations(group, step)
            if self._is_turn_based:
                step[f"{group}.acting"] = status.acting[group].copy()
            if reset_mask is None and self._respawn is None and status.revived[group].any():
                agent, when = self.validator.first(status.revived[group], group)
                raise _respawn_fault(agent, f"is no longer flagged {when}")
        return self.validator.validate(self._arrays | step)

    def _build_encoders(self) -> None:
        if problems := list(self.index.misdeclared()):
            raise Fault(*problems)
        for agent, (group, _) in self._slots.items():
            live = self.index.spaces[agent]["action"]
            self._encoders[agent] = encoder(self._setup.specs[f"{group}.action"], live)

    def _write_results(
        self, where: Where, agent: str, time_step: TimeStep, names: Sequence[str]
    ) -> None:
        group, place = self._slots[agent]
        signals, lead = self._signals[group], _lead(where)
        for name in names:
            value = getattr(time_step, name).get(agent)
            try:
                if lead or not isinstance(value, _NUMBER):
                    value = single_numbers(value, lead)
            except WrongValueError as error:
                what = f"`{name.removesuffix('s')}` {self._when(where)}"
                message = f"`{agent}` was given {error} for {what}, not one number for each env"
                raise Fault(ENV_DIFFERS(message, "env")) from None
            getattr(signals, name)[where, place] = value
        signals.has_flags[where, place] = "terminated" in names

    def _write_infos(self, where: Where, infos: Mapping[str, Any]) -> None:
        for key, name, agent, place in self._info_entries:
            value = info_value(infos.get(agent), name)
            if value is not None or (value := info_value(infos, name)) is not None:
                what = f"`{name}` in the info of `{agent}`"
                self.infos[key][where, place] = metric_values(value, _lead(where), what, name)

    def _copy(self, agent: str | None, values: Any, columns: list[Column], index: Any) -> None:
        lead = _lead(index[0])
        for column in columns:
            if not column.is_given:
                continue
            if column.is_mask and _MASK not in values:
                self._arrays[column.key][index] = False  # an error only if the agent must act
                continue
            try:
                value = column.checked(pick(values, nested(column.key)[1:]), lead)
            except WrongValueError as error:
                array, batch = error.array, column.spec.shape[: len(index)]
                shape = None if array is None else (*batch, *array.shape[len(lead) :])
                self._setup.mismatch(column.key, shape, None if array is None else str(array.dtype))
                raise self._fault(index[0], agent, column, error) from None
            self._arrays[column.key][index] = value

    def _fill_missing_observations(self, group: str, step: Mapping[str, Array]) -> None:
        status, is_missing = self._status, ~self._signals[group].has_observation
        is_new: Any = np.True_ if self._reset_mask is None else self._reset_mask[:, None]
        keeps_last: Any = np.False_
        if self._reset_mask is None:
            keeps_last = is_missing & ~step[f"{group}.terminated"][..., 0]
            if (is_truncated := keeps_last & step[f"{group}.truncated"][..., 0]).any():
                agent, when = self.validator.first(is_truncated, group)
                message = f"{agent} is truncated {when} with no last observation, "
                message += "so its value is bootstrapped from the one before"
                warning = ENV_HABIT(message, f"specs.{group}.observation", help=_RETURN_FINAL)
                self._setup.warn(warning.as_warning())
        if (is_blind := status.acting[group] & is_missing & is_new).any():
            (env, place), column = np.argwhere(is_blind)[0], self._columns[group][0]
            self._setup.mismatch(column.key, None, None)
            raise self._fault(env, self.index.members[group][place], column, WrongValueError())
        is_blank = (is_missing | ~status.present[group]) & ~keeps_last & is_new
        for column in self._columns[group]:
            self._arrays[column.key][is_blank] = column.blank[is_blank]

    def _refuse_stray_rewards(self, where: Where, rewards: Mapping[str, Any]) -> None:
        for name, reward in rewards.items():
            if name not in self._slots and np.any(reward):
                message = f"`{name}` is paid {self._when(where)}, but is not among the env's agents"
                raise Fault(ENV_HABIT(message, "env", help="pay each agent under its own name"))

    def _refuse_hidden_turns(self, group: str) -> None:
        """Raises a Fault if an agent left without a done flag and came back, as if taking turns."""
        if (wrong := self._status.left_unflagged[group] & self._status.playing[group]).any():
            agent, when = self.validator.first(wrong, group)
            message = f"{agent} left without a done flag, and is back {when}"
            fix = "for turns, use the AEC env itself, with `pettingzoo` and `turn_based: true`"
            raise Fault(ENV_DIFFERS(message, "env", help=fix))

    def _fault(
        self, where: Where, agent: str | None, column: Column, error: WrongValueError
    ) -> Fault:
        place, fix = self._when(where), f"{FIX}; `shapewright probe` prints it"
        if error.is_missing and not self._is_turn_based:
            fix += "; agents that take turns need an AEC env, with `env.turn_based: true`"
        if agent:
            (group, index), place = self._slots[agent], f"for `{agent}` {place}"
            if not self._signals[group].on_turn[where, index].all():
                fix += "; if only the agent on turn can be observed, "
                fix += "set `env.observe_waiting: false`"
        return value_fault(column, error, place, _lead(where), fix)


def _lead(where: Where) -> tuple[int, ...]:
    return (where.stop - where.start,) if isinstance(where, slice) else ()


def _respawn_fault(agent: str, evidence: str) -> Fault:
    message = f"{agent} was done, but stays in `agents`, and {evidence}"
    fix = "set `env.respawn: true` if it lives on, or `false` if it is dead"
    return Fault(ENV_HABIT(message, "env.respawn", help=fix))


def _undeclared_mask(agent: str, group: str, mask: Any, is_batched: bool) -> Fault:
    """Returns the Fault for an env that gives an action mask which the config does not declare."""
    message = f"`{agent}` is given an `{_MASK}`, which is not declared"
    shape = list(np.shape(flat_mask(mask))[is_batched:])
    fix = f"declare it: `{{kind: binary, shape: {shape}}}`"
    note = "a mask is read from a Dict observation, from `info`, or from the method `action_masks`"
    fix += "; `env.ignore: [action_masks]` leaves the method out"
    return Fault(ENV_DIFFERS(message, f"specs.{group}.{_MASK}", notes=[note], help=fix))
