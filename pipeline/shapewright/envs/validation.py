"""Validates the steps of every kind of vector env, and says where a wrong value came from."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS, NOT_FINITE
from shapewright.envs.agent_status import AgentStatus
from shapewright.envs.env_setup import Names
from shapewright.envs.values import MAPPINGS, Array, Column, WrongValueError, single_numbers
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.dtypes import declarable
from shapewright.shapes.keys import NEXT, group_of, is_action_mask, is_info, is_observation

FIX = "declare what the env returns, or fix the env"


class StepValidator:
    """Checks the actions that go to a batch of envs, and the values that come back.

    Call `begin` before each reset or step, and `validate` on its finished arrays. `names` are each
    group's agents, if they have names. `first_env` is the number of the first env in messages.
    """

    def __init__(
        self, specs: Specs, status: AgentStatus, names: Names | None = None, first_env: int = 0
    ) -> None:
        self._status, self._names, self._first_env = status, names, first_env
        self.columns = [
            Column(key, spec, specs.get(f"{group_of(key)}.action"))
            for key, spec in specs.items()
            if is_observation(key) or is_action_mask(key)
        ]
        """One checker for each observation, each action mask and the global state."""
        self.infos = {k.removeprefix(f"{NEXT}."): spec for k, spec in specs.items() if is_info(k)}
        """The spec of each `GROUP.info.NAME`, which holds a value that `env.metrics` names."""
        self._actions = {g: Column(f"{g}.action", specs[f"{g}.action"]) for g in agent_axes(specs)}
        self.steps = np.zeros(len(self.columns[0].blank), np.int64)
        """How many steps each env has taken in its episode."""
        self._was_playing: Mapping[str, Array] = {}

    def check_actions(self, actions: Mapping[str, Array]) -> None:
        """Raises a Fault if a group's discrete action is out of range."""
        for group, column in self._actions.items():
            column.refuse_unsendable(actions[group])

    def begin(self, reset_mask: Array | None = None) -> None:
        """Updates the step counts for a step or, given a mask, for a reset of the True envs."""
        if reset_mask is None:
            self.steps += 1
            self._was_playing = dict(self._status.playing)
        else:
            self.steps[reset_mask], self._was_playing = 0, {}

    def validate(self, step: dict[str, Array]) -> dict[str, Array]:
        """Returns `step`. Raises a Fault for a value outside its spec, NaN, or no legal action.

        A dead agent's non-finite reward becomes 0. An all-False action mask of an agent that need
        not act is replaced by one that allows every action.
        """
        for group, was_playing in self._was_playing.items():
            rewards = step[f"{group}.reward"][..., 0]
            if np.count_nonzero(is_odd := ~np.isfinite(rewards)):
                if (wrong := is_odd & was_playing).any():
                    value = f"the value {rewards[wrong][0]} {self.locate(wrong, group)}"
                    raise Fault(NOT_FINITE(f"`{group}.reward` holds {value}", "env"))
                rewards[is_odd] = 0  # a batch of envs may pad its absent agents with NaN
        for column in self.columns:
            if error := column.outside(step[column.key]):
                raise value_fault(column, error, self.locate(error.mask, group_of(column.key)))
            if column.is_mask:
                self._require_legal_action(column, step[column.key])
        return step

    def first(self, wrong: Array, group: str) -> tuple[str, str]:
        """Locates the first True of an `[env, agent]` mask: ("agent 0", "at step 3 of env 1")."""
        env, agent = np.argwhere(wrong)[0][:2]
        name = f"`{self._names[group][agent]}`" if self._names else f"agent {agent}"
        return name, self.when(env)

    def locate(self, wrong: Array, group: str | None) -> str:
        """Describes the first true entry of a mask, as in "for `archer_0` at step 3 of env 1"."""
        if group is None:
            return self.when(np.argwhere(wrong)[0][0])
        return "for {} {}".format(*self.first(wrong, group))

    def when(self, where: Any) -> str:
        """Returns a phrase like "at step 3 of env 1" for an env index, or a slice's first env."""
        env = where.start if isinstance(where, slice) else where
        moment = f"step {self.steps[env]}" if self.steps[env] else "a reset"
        return f"at {moment} of env {self._first_env + env}"

    def _require_legal_action(self, column: Column, masks: Array) -> None:
        is_empty, group = ~masks.reshape(*masks.shape[:2], -1).any(-1), str(group_of(column.key))
        if (wrong := is_empty & self._status.acting[group]).any():
            agent, when = self.first(wrong, group)
            message = f"{agent} has no legal action, or no `action_mask`, {when}"
            raise Fault(ENV_DIFFERS(message, f"specs.{column.key}"))
        masks[is_empty] = column.blank[is_empty]


def value_fault(
    column: Column, error: WrongValueError, place: str, lead: Any = (), fix: str = FIX
) -> Fault:
    """Returns the Fault for an env's value that breaks its spec. `lead` is its batch shape."""
    key, spec = column.key, column.spec.over()
    if not error.is_finite:
        return Fault(NOT_FINITE(f"`{key}` holds {error} {place}", "env"))
    declared = f"{spec} {spec.dtype}" if error.array is not None else as_yaml(spec)
    declared += f" in each of {lead[0]} envs" if lead else ""
    declared += f", for each of {lead[1]} agents" if lead[1:] else ""
    if error.array is not None and error.array.shape == (*lead, *spec.shape):
        dtype = declarable(error.array.dtype.name)
        fix = f"declare `dtype: {dtype}`, and add a `cast` transform"
    message = f"`{key}` is declared as {declared}, but the env returned {error} {place}"
    return Fault(ENV_DIFFERS(message, f"specs.{key}", sizes=spec.sizes, help=fix))


def info_value(info: Any, name: str) -> Any:
    """Returns `info[name]` or None. It reads `info["final_info"]` if an auto-reset left one."""
    if not isinstance(info, MAPPINGS):
        return None
    return (final if isinstance(final := info.get("final_info"), MAPPINGS) else info).get(name)


def metric_values(value: Any, shape: tuple[int, ...], what: str, name: str) -> Array:
    """Returns the metric `name` as floats of `shape`, or raises a Fault that calls it `what`."""
    try:
        array = single_numbers(value, shape)
    except WrongValueError as error:
        message = f"{what} is {error}, not {list(shape) if shape else 'one number'}"
        fix = "a wrapper in `env.wrappers` can put one number into the info"
        raise Fault(ENV_DIFFERS(message, f"env.metrics.{name}", help=fix)) from None
    if np.isinf(array).any():
        raise Fault(NOT_FINITE(f"{what} is infinite", f"env.metrics.{name}"))
    return array.astype(float)
