"""Checks an env that steps its whole batch at once, in arrays that are named by group."""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any, NoReturn, Protocol

import numpy as np

from shapewright.diagnostics import Diagnostic, Fault, offer
from shapewright.diagnostics.run_codes import ENV_DIFFERS, NOT_FINITE
from shapewright.envs.agent_status import AgentSignals, AgentStatus
from shapewright.envs.infos import as_numbers, info_specs
from shapewright.envs.step_writer import Mismatch
from shapewright.envs.values import MAPPINGS, Array, Column, WrongValueError, as_array
from shapewright.envs.vector_env import LEAST_TO_START, Arrays, VectorEnv
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import STATE, group_of, is_action_mask, is_observation, under
from shapewright.watchdog import Deadline

_FLAGS = ("terminated", "truncated")


class ArrayEnv(Protocol):
    """A batch of envs, as `docs/fast_envs.md` describes it. It may also `render` and `close`."""

    def reset(self, chosen: Array, seeds: Sequence[int] | None, /) -> Mapping[str, Any]:
        """Resets the envs whose flag is set. Only the first reset has `seeds`, one for each env."""

    def step(self, actions: Mapping[str, Array], /) -> Mapping[str, Any]:
        """Takes each group's actions as `[env, agent, ...]`."""


class ArrayVectorEnv(VectorEnv):
    """A vector env over one `ArrayEnv`. An agent plays from a reset until it is flagged.

    `on_partial_reset` is the error that a reset of only some envs raises, for an env that would
    restart them all. The other arguments are those of `LocalVectorEnv`.
    """

    def __init__(
        self,
        make: Callable[[], ArrayEnv],
        specs: Specs,
        mismatch: Mismatch = lambda key, shape, dtype: None,
        timeout: float = inf,
        on_partial_reset: Diagnostic | None = None,
    ) -> None:
        self._on_partial_reset = on_partial_reset
        self._mismatch, self._deadline = mismatch, Deadline(timeout)
        roster = {group: axis.size for group, axis in agent_axes(specs).items()}
        self._sent = {g: Column(f"{g}.action", specs[f"{g}.action"]) for g in roster}
        seen = [key for key in specs if is_observation(key) or is_action_mask(key)]
        self._columns = [(Column(key, specs[key]), group_of(key)) for key in seen]
        self._shapes = {group: specs[f"{group}.mask"].shape for group in roster}
        envs = next(iter(self._shapes.values()))[0]
        self._flags = dict.fromkeys(_FLAGS, (envs,)) | {
            f"{group}.{flag}": shape for group, shape in self._shapes.items() for flag in _FLAGS
        }
        self._known = {*seen, *self._flags, *(f"{group}.reward" for group in roster)}
        self._optional = [STATE, "info", *(f"{group}.info" for group in roster)]
        self._infos = info_specs(specs)
        self._status = AgentStatus(envs, roster, respawn=False, is_list_exact=True)
        self._quiet: dict[bytes, Arrays] = {}
        """The masks and flags of a step in which nobody is flagged, by who was then playing."""
        self._playing = b""
        self._step, self._began = 0, np.zeros(envs, np.int64)
        self._seen = {column.key: column.blank for column, _ in self._columns}
        with Deadline(max(timeout, LEAST_TO_START)):
            self._env: Any = make()

    def reset(self, chosen: Array, seeds: Sequence[int] | None = None) -> Arrays:
        if self._on_partial_reset and not chosen.all():
            raise Fault(self._on_partial_reset)
        with self._deadline:
            given = self._with_known_keys(self._env.reset(chosen.copy(), seeds), "reset")
        self._began[chosen] = self._step
        everyone = {g: _signals(np.ones(shape, bool)) for g, shape in self._shapes.items()}
        found = self._status.reset(everyone, chosen)
        self._note_who_plays()
        return self._observations(given, chosen) | found

    def step(self, actions: Mapping[str, Array]) -> Arrays:
        for group, column in self._sent.items():
            column.refuse_unsendable(actions[group])
        with self._deadline:
            result = self._env.step({group: own.copy() for group, own in actions.items()})
        self._step += 1
        given = self._with_known_keys(result, "step")
        rewards = {f"{group}.reward": self._rewards(given, group) for group in self._shapes}
        flags = {key: self._flag(given, key) for key in self._flags if key in given}
        is_quiet = not any(map(np.count_nonzero, flags.values()))
        if is_quiet and self._playing in self._quiet:
            found = {key: array.copy() for key, array in self._quiet[self._playing].items()}
            self._status.present = dict(self._status.playing)
        else:
            for array in rewards.values():
                array[self._status.over()] = 0  # TorchRL lets a caller step on without a reset
            found = self._status_after(flags, is_quiet=is_quiet)
        infos = {key: self._info(given, key, spec.shape) for key, spec in self._infos.items()}
        return self._observations(given, None) | found | rewards | infos

    def picture(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()

    def _status_after(self, flags: Arrays, *, is_quiet: bool) -> Arrays:
        signals = {}
        for group, playing in self._status.playing.items():
            ended, cut = (
                np.logical_or(flags.get(f"{group}.{flag}", False), _as_agents(flags.get(flag)))
                for flag in _FLAGS
            )
            signals[group] = _signals(playing & ~(ended | cut), ended, cut)
        found = self._status.step(signals)
        if is_quiet and not self._status.over().any():
            self._quiet = {self._playing: {key: array.copy() for key, array in found.items()}}
        self._note_who_plays()
        return found

    def _note_who_plays(self) -> None:
        self._playing = b"".join(own.tobytes() for own in self._status.playing.values())

    def _with_known_keys(self, given: Any, method: str) -> Mapping[str, Any]:
        """A state or an info that is not declared is not wanted. Any other key is a mistake."""
        if not isinstance(given, MAPPINGS):
            message = f"`{method}` returned a {type(given).__name__}, not a mapping of arrays"
            raise Fault(ENV_DIFFERS(message, "env", help="name them as in `GROUP.observation`"))
        for key in given.keys() - self._known:
            if not any(under(str(key), each) for each in self._optional):
                message = f"`{method}` returned `{key}`, which is not declared"
                raise Fault(ENV_DIFFERS(message, "specs", help=offer(str(key), self._known)))
        return given

    def _observations(self, given: Mapping[str, Any], chosen: Array | None) -> Arrays:
        """Returns copies, in which an absent agent's row is blank."""
        for column, group in self._columns:
            lead = column.blank.shape[: 2 if group else 1]
            try:
                if column.key not in given:
                    raise WrongValueError("none")
                array = column.checked(given[column.key], lead).astype(column.blank.dtype, "C")
            except WrongValueError as error:
                if error.array is not None:
                    self._mismatch(column.key, error.array.shape, str(error.array.dtype))
                place = self._when(0) if chosen is None else "at a reset, where every env has a row"
                self._refuse(column, error, place, lead)
            if chosen is not None:
                array[~chosen] = self._seen[column.key][~chosen]
            if group and np.count_nonzero(is_absent := ~self._status.present[group]):
                array[is_absent] = column.blank[is_absent]
            if outside := column.outside(array):
                self._refuse(column, WrongValueError(outside[1]), self._at(outside[0], group), ())
            if group and column.is_mask:
                self._refuse_dead_ends(array, column.key, group)
            self._seen[column.key] = array
        return self._seen.copy()

    def _result(self, given: Mapping[str, Any], key: str, shape: tuple[int, ...]) -> Array:
        """Returns a reward or a flag: one number for each agent, or for each env."""
        try:
            array = as_array(given.get(key))
            if array.shape != shape:
                raise WrongValueError(f"{list(array.shape)} {array.dtype}")
        except WrongValueError as error:
            wanted = f"[env={shape[0]}{''.join(f', agent={size}' for size in shape[1:])}]"
            message = f"`step` returned {error} for `{key}`, not {wanted}"
            raise Fault(ENV_DIFFERS(message, "env")) from None
        return array

    def _info(self, given: Mapping[str, Any], key: str, shape: tuple[int, ...]) -> Array:
        """Returns `GROUP.info.NAME`, or else `info.NAME` for every agent, or else NaN."""
        _, _, name = key.split(".", 2)
        if key in given:
            return as_numbers(given[key], shape, f"`{key}`", name)
        shared = given.get(f"info.{name}", np.full(shape[0], np.nan))
        return as_numbers(shared, shape[:1], f"`info.{name}`", name)[:, None].repeat(shape[1], 1)

    def _flag(self, given: Mapping[str, Any], key: str) -> Array:
        flags = self._result(given, key, self._flags[key])
        if flags.dtype != bool and (wrong := (flags != 0) & (flags != 1)).any():
            found = f"the value {flags[wrong][0]} {self._at(wrong, group_of(key))}"
            raise Fault(ENV_DIFFERS(f"`{key}` is a flag, but holds {found}", "env"))
        return flags

    def _rewards(self, given: Mapping[str, Any], group: str) -> Array:
        key = f"{group}.reward"
        rewards = self._result(given, key, self._shapes[group]).astype(np.float32, "C")
        if np.count_nonzero(is_odd := ~np.isfinite(rewards)):
            if (wrong := is_odd & self._status.playing[group]).any():
                message = f"`{key}` holds the value {rewards[wrong][0]} {self._at(wrong, group)}"
                raise Fault(NOT_FINITE(message, "env"))
            rewards[is_odd] = 0  # a batch may pad its absent agents with NaN
        return rewards[..., None]

    def _refuse_dead_ends(self, masks: Array, key: str, group: str) -> None:
        is_stuck = ~masks.reshape(*masks.shape[:2], -1).any(-1)
        if (wrong := is_stuck & self._status.playing[group]).any():
            message = f"`{key}` leaves no legal action {self._at(wrong, group)}"
            raise Fault(ENV_DIFFERS(message, f"specs.{key}"))
        masks[is_stuck] = True

    def _refuse(self, column: Column, error: WrongValueError, place: str, lead: Any) -> NoReturn:
        fix = "declare what the env returns, or mend the env"
        raise column.fault(error, place, lead, fix) from None

    def _at(self, wrong: Array, group: str | None) -> str:
        env, *rest = np.argwhere(wrong)[0]
        return (f"for agent {rest[0]} " if group else "") + self._when(env)

    def _when(self, env: int) -> str:
        step = self._step - self._began[env]
        return f"at step {step} of env {env}" if step else f"at a reset of env {env}"


def _signals(listed: Array, ended: Any = False, cut: Any = False) -> AgentSignals:
    nothing = AgentSignals.nothing(listed.shape)
    flags = {"terminated": nothing.terminated | ended, "truncated": nothing.truncated | cut}
    return nothing._replace(listed=listed, on_turn=listed, **flags)


def _as_agents(flags: Array | None) -> Any:
    """Returns an env's flags as its agents'."""
    return False if flags is None else flags[:, None]
