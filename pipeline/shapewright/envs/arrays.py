"""Adapts an `ArrayEnv`, which steps a whole batch of envs in numpy arrays, to `VectorEnv`."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from shapewright.diagnostics import Diagnostic, Fault, suggest
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.envs.agent_status import AgentSignals, AgentStatus
from shapewright.envs.env_setup import EnvSetup
from shapewright.envs.validation import StepValidator, metric_values, value_fault
from shapewright.envs.values import MAPPINGS, Array, Arrays, WrongValueError, as_array
from shapewright.envs.vector_env import VectorEnv
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import STATE, group_of, under
from shapewright.watchdog import Deadline

_FLAGS = ("terminated", "truncated")


class ArrayEnv(Protocol):
    """An env that steps a whole batch at once in numpy arrays. It may also `render` and `close`."""

    def reset(self, reset_mask: Array, seeds: Sequence[int] | None, /) -> Mapping[str, Any]:
        """Resets the envs where the mask is True, and returns `GROUP.observation` for all envs.

        Only the first reset gets `seeds`, one for each env.
        """

    def step(self, actions: Mapping[str, Array], /) -> Mapping[str, Any]:
        """Takes actions by group. Returns observations, rewards and done flags by dotted key."""


class ArrayVectorEnv(VectorEnv):
    """Adapts an `ArrayEnv` to `VectorEnv`. An agent is alive from a reset until flagged as done.

    `on_partial_reset` is given for an env that cannot reset only some of its batch. It is the error
    to raise if such a reset is needed.
    """

    def __init__(self, setup: EnvSetup, on_partial_reset: Diagnostic | None = None) -> None:
        self._setup, self._on_partial_reset = setup, on_partial_reset
        specs, self._deadline = setup.specs, Deadline(setup.timeout)
        self._status = AgentStatus(specs)
        self._validator = StepValidator(specs, self._status)
        self._shapes = {group: specs[f"{group}.mask"].shape for group in agent_axes(specs)}
        self._flag_shapes = dict.fromkeys(_FLAGS, self._validator.steps.shape) | {
            f"{group}.{flag}": shape for group, shape in self._shapes.items() for flag in _FLAGS
        }
        self._observations = {column.key: column.blank for column in self._validator.columns}
        self._reward_shapes = {f"{group}.reward": shape for group, shape in self._shapes.items()}
        self._known = {*self._observations, *self._flag_shapes, *self._reward_shapes}
        self._accepted = set(self._known)
        self._optional = [STATE, "info", *(f"{group}.info" for group in self._shapes)]
        self._uneventful: Arrays = {}
        """The cached masks and flags of a step in which no agent is done."""
        with Deadline(setup.startup_timeout):
            self._env: Any = setup.make()

    def reset(self, reset_mask: Array, seeds: Sequence[int] | None = None) -> Arrays:
        if self._on_partial_reset and not reset_mask.all():
            raise Fault(self._on_partial_reset)
        with self._deadline:
            result = self._with_known_keys(self._env.reset(reset_mask.copy(), seeds), "reset")
        self._validator.begin(reset_mask)
        self._uneventful = {}
        everyone = {g: _signals(np.ones(shape, bool)) for g, shape in self._shapes.items()}
        step = self._status.reset(everyone, reset_mask)
        return self._validator.validate(self._copy_observations(result, reset_mask) | step)

    def step(self, actions: Mapping[str, Array]) -> Arrays:
        self._validator.check_actions(actions)
        with self._deadline:
            result = self._env.step({group: action.copy() for group, action in actions.items()})
        self._validator.begin()
        result = self._with_known_keys(result, "step")
        rewards = {
            key: self._numbers(result, key, shape).astype(np.float32, "C")[..., None]
            for key, shape in self._reward_shapes.items()
        }
        flags = {key: self._flag(result, key) for key in self._flag_shapes if key in result}
        is_uneventful = not any(map(np.count_nonzero, flags.values()))
        if is_uneventful and self._uneventful:
            step = {key: array.copy() for key, array in self._uneventful.items()}
            self._status.present = dict(self._status.playing)
        else:
            for array in rewards.values():
                array[self._status.over()] = 0  # the env has ended, and was not reset
            step = self._advance_status(flags)
            can_repeat = is_uneventful and not self._status.over().any()
            self._uneventful = {k: array.copy() for k, array in step.items()} if can_repeat else {}
        infos = {key: self._info(result, key) for key in self._validator.infos}
        return self._validator.validate(self._copy_observations(result) | step | rewards | infos)

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()

    def _advance_status(self, flags: Arrays) -> Arrays:
        signals, shared = {}, {name: flags[name][:, None] for name in _FLAGS if name in flags}
        for group, playing in self._status.playing.items():
            terminated, truncated = (
                np.logical_or(flags.get(f"{group}.{name}", False), shared.get(name, False))
                for name in _FLAGS
            )
            signals[group] = _signals(playing & ~(terminated | truncated), terminated, truncated)
        return self._status.step(signals)

    def _with_known_keys(self, result: Any, method: str) -> Mapping[str, Any]:
        """Returns what the env's `method` returned, or raises a Fault for an undeclared key."""
        if not isinstance(result, MAPPINGS):
            message = f"`{method}` returned a {type(result).__name__}, not a mapping of arrays"
            raise Fault(ENV_DIFFERS(message, "env", help="name them as in `GROUP.observation`"))
        for key in result.keys() - self._accepted:
            if not any(under(str(key), prefix) for prefix in self._optional):
                message = f"`{method}` returned `{key}`, which is not declared"
                raise Fault(ENV_DIFFERS(message, "specs", help=suggest(str(key), self._known)))
            self._accepted.add(key)
        return result

    def _copy_observations(
        self, result: Mapping[str, Any], reset_mask: Array | None = None
    ) -> Arrays:
        """Returns checked copies of the observations, with filler values for dead agents."""
        for column in self._validator.columns:
            key, group = column.key, group_of(column.key)
            lead = column.blank.shape[: 2 if group else 1]
            try:
                array = column.checked(result.get(key), lead).astype(column.blank.dtype, "C")
            except WrongValueError as error:
                if error.array is not None:
                    self._setup.mismatch(key, error.array.shape, str(error.array.dtype))
                at_reset = "at a reset, where every env has a row"
                place = self._validator.when(0) if reset_mask is None else at_reset
                raise value_fault(column, error, place, lead) from None
            if reset_mask is not None:
                array[~reset_mask] = self._observations[key][~reset_mask]
            if group and np.count_nonzero(is_absent := ~self._status.present[group]):
                array[is_absent] = column.blank[is_absent]
            self._observations[key] = array
        return self._observations

    def _numbers(self, result: Mapping[str, Any], key: str, shape: tuple[int, ...]) -> Array:
        """Returns `result[key]`, a reward or done flag, or raises a Fault for another `shape`."""
        try:
            array = as_array(result.get(key))
            if array.shape != shape:
                raise WrongValueError(f"{list(array.shape)} {array.dtype}")
        except WrongValueError as error:
            expected = f"[env={shape[0]}{''.join(f', agent={size}' for size in shape[1:])}]"
            message = f"`step` returned {error} for `{key}`, not {expected}"
            raise Fault(ENV_DIFFERS(message, "env")) from None
        return array

    def _flag(self, result: Mapping[str, Any], key: str) -> Array:
        flags = self._numbers(result, key, self._flag_shapes[key])
        if flags.dtype != bool and (wrong := (flags != 0) & (flags != 1)).any():
            value = f"the value {flags[wrong][0]} {self._validator.locate(wrong, group_of(key))}"
            raise Fault(ENV_DIFFERS(f"`{key}` is a flag, but holds {value}", "env"))
        return flags

    def _info(self, result: Mapping[str, Any], key: str) -> Array:
        """Returns a metric, `[env, agent]`, from `GROUP.info.NAME` or `info.NAME`, or else NaN."""
        name, shape = key.split(".", 2)[2], self._validator.infos[key].shape
        if key in result:
            return metric_values(result[key], shape, f"`{key}`", name)
        shared = result.get(f"info.{name}", np.full(shape[0], np.nan))
        return metric_values(shared, shape[:1], f"`info.{name}`", name)[:, None].repeat(shape[1], 1)


def _signals(listed: Array, terminated: Any = False, truncated: Any = False) -> AgentSignals:
    zeros = AgentSignals.zeros(listed.shape)
    flags = {"terminated": zeros.terminated | terminated, "truncated": zeros.truncated | truncated}
    return zeros._replace(listed=listed, on_turn=listed, **flags)
