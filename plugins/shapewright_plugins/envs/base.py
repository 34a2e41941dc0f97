"""The base of the simulators of one Python env. It handles the habits in docs/habits.md."""

import inspect
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from fnmatch import fnmatchcase
from importlib import import_module
from typing import Any

import numpy as np

from shapewright import simulation
from shapewright.component import EnvSource
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import ENV_HABIT
from shapewright.shapes import Specs
from shapewright.simulation import ExternalEnvSimulator, NativeSpace, TimeStep
from shapewright_plugins.envs.spaces import MAPPINGS, AgentSpaces

ByAgent = Mapping[str, Any]
_FINAL_OBS_KEYS = ("final_obs", "final_observation", "terminal_observation")
"""The `info` keys for an episode's last observation, in Gymnasium and Stable-Baselines3."""
_MEANS, _SPREADS = {"mean", "mu", "avg"}, {"var", "variance", "std", "m2", "sigma"}


class PlainSimulator(ExternalEnvSimulator):
    """A simulator of one Gymnasium, PettingZoo or PyMARL env. A subclass must call `_set_spaces`.

    `is_stock` is True for an env that ships with its library, and so never resets itself.
    `is_external` is True if the user passed in the env object, and steps it in their own loop.
    """

    def __init__(self, source: EnvSource, env: Any, *, is_stock: bool, is_external: bool) -> None:
        self.env, self.habits, self.has_own_generator = env, source.habits, is_stock
        self._plain_mask_leaves = source.plain_mask_leaves
        *_, core = _layers(env)
        self._mask_method = None if "action_masks" in self.habits.ignore else _mask_method(env)
        self._resets = _ResetCounter(core, is_active=not (is_stock or is_external))
        self._steps = 0
        if not (is_stock or is_external):
            names = [*source.args, *inspect.signature(type(core).__init__).parameters]
            self.is_seeded_when_made = any("seed" in str(name) for name in names)

    @property
    def agents(self) -> Sequence[str]:
        return list(self._spaces)

    def spaces(self, agent: str) -> Specs:
        return self._spaces[agent].specs()

    def native_spaces(self, agent: str) -> Mapping[str, NativeSpace]:
        return self._spaces[agent].native()

    def reset(self, seed: int | None) -> TimeStep:
        self._steps = 0
        return self.to_time_step(*self.unpacked(self.env.reset(seed=seed), "reset", 2))

    def review(self) -> Iterator[Diagnostic]:
        """Yields an error or a warning for each wrapper that seems to keep running statistics."""
        if "running_statistics" in self.habits.ignore:
            return
        for layer in _layers(self.env):
            attributes = getattr(layer, "__dict__", {})
            if attributes.get("_update_running_mean", True) and _keeps_statistics(attributes):
                message = (
                    f"`{type(layer).__name__}` keeps running statistics, which start afresh in "
                    "evaluation, after `resume` and with `load`"
                )
                fix = (
                    "use the transform `{type: normalize}` in its place, or for rewards "
                    "`algorithm.normalize_values`; `env.ignore: [running_statistics]` keeps it"
                )
                error = ENV_HABIT(message, "env.ignore", help=fix)
                yield error if "obs_rms" in attributes else error.as_warning()

    def generators(self) -> list[Any]:
        if self.habits.reseed is False or self.has_own_generator:
            return []
        return [rng for layer in _layers(self.env) for _, rng in simulation.generators_of(layer)]

    def needs_every_seed(self) -> bool:
        """Returns True if one seed does not fix later episodes too, so each reset needs a seed."""
        seeded, unseeded, seeded_again, unseeded_again = map(self._after_reset, (0, None, 0, None))
        return any(
            state == seeded_again.get(name) and unseeded.get(name) != unseeded_again.get(name)
            for name, state in seeded.items()
        )

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _set_spaces(self, spaces: Mapping[str, tuple[Any, Any]]) -> None:
        self._spaces: dict[str, AgentSpaces] = {}
        for agent, (obs_space, action_space) in spaces.items():
            is_plain = any(fnmatchcase(str(agent), glob) for glob in self._plain_mask_leaves)
            self._spaces[agent] = AgentSpaces(obs_space, action_space, keeps_mask_leaf=is_plain)

    def _apply_time_limit(self, terminated: ByAgent, truncated: ByAgent) -> tuple[ByAgent, ByAgent]:
        """Counts a step. Returns both flags, turning time-limit terminations into truncations."""
        self._steps += 1
        if self._steps - 1 == (limit := self.habits.stated_time_limit):
            message = f"an episode has gone on beyond the {limit:,} steps of `env.time_limit`"
            fix = "set it to the env's own limit; the transform `step_limit` makes a shorter one"
            raise Fault(ENV_HABIT(message, "env.time_limit", help=fix))
        if not self.habits.time_limit or self._steps not in (limit, self.likely_time_limit):
            return terminated, truncated
        done = {agent: is_done(agent, terminated, truncated) for agent in terminated}
        return dict.fromkeys(terminated, False), done

    def _has_reset_itself(self, resets_before: int) -> bool:
        """Returns whether the env auto-reset in this step, given its count of resets before it."""
        called_reset = self._resets.count > resets_before
        if called_reset:
            self.noticed |= {"autoreset"}
        return called_reset if self.habits.autoreset is None else self.habits.autoreset

    def _final_obs(self, obs: Any, info: Any, *, has_reset: bool) -> Any:
        """Returns a done agent's last observation, or None if the env's auto-reset lost it."""
        if isinstance(info, MAPPINGS) and self.habits.autoreset is not False:
            for key in _FINAL_OBS_KEYS:
                if info.get(key) is not None:
                    return info[key]
        return None if has_reset else obs

    def _with_mask(self, obs: dict[str, Any], mask: Any) -> dict[str, Any]:
        self.noticed |= {"action_masks"}
        return {"action_mask": deepcopy(mask), **obs}

    def _after_reset(self, seed: int | None) -> dict[Any, Any]:
        """Resets the env. Returns fingerprints of observations and RNG states, to test seeding."""
        states: dict[Any, Any] = {"obs": dict(self.reset(seed).obs)}
        states |= {"random": random.getstate(), "numpy": np.random.get_state(legacy=False)}
        for depth, layer in enumerate(_layers(self.env)):
            for path, rng in simulation.generators_of(layer):
                states[depth, path] = simulation.state_of(rng)
        return {name: simulation.fingerprint(state) for name, state in states.items()}


class _ResetCounter:
    """Wraps an env's `reset` and counts the calls, to detect an env that resets inside `step`."""

    def __init__(self, env: Any, *, is_active: bool) -> None:
        self.count = 0
        self.__wrapped__ = env.reset  # under this name, `inspect.signature` finds its arguments
        if is_active and "reset" not in getattr(env, "__dict__", ["reset"]):
            vars(env)["reset"] = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.count += 1
        return self.__wrapped__(*args, **kwargs)


def import_package(package: str, key: str) -> Any:
    """Imports a package, or raises a Fault at the config's `key` that says what to install."""
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise simulation.missing_package(str(error.name), package, key) from error


def is_stock_env(source: EnvSource, env: Any, *packages: str) -> bool:
    """Returns whether the env comes from one of `packages`, with none of the user's wrappers."""
    is_bare = bool(source.id) and not source.wrappers
    return is_bare and type(env.unwrapped).__module__.startswith(packages)


def is_set(flag: Any) -> bool:
    """Returns a done flag as a bool. The flag may be a number, or an array with any true entry."""
    return flag if type(flag) is bool else bool(np.any(flag))


def is_done(agent: str, terminated: ByAgent, truncated: ByAgent) -> bool:
    return is_set(terminated.get(agent, False)) or is_set(truncated.get(agent, False))


def retry_after_reset(env: Any, read: Callable[[], Any]) -> Any:
    """Returns `read()`, after a reset if need be: some envs define their spaces only in `reset`."""
    try:
        return read()
    except (AttributeError, LookupError, TypeError):
        env.reset(seed=0)
        return read()


def _layers(env: Any) -> Iterator[Any]:
    visited: list[Any] = []
    while hasattr(env, "reset") and not any(env is layer for layer in visited):
        visited.append(env)
        yield env
        fields = getattr(env, "__dict__", {})
        inner = next((fields[name] for name in ("env", "aec_env", "_env") if name in fields), None)
        core = getattr(env, "unwrapped", None)
        is_wrapper = core is None or core is getattr(inner, "unwrapped", None)
        env = inner if is_wrapper else None


def _mask_method(env: Any) -> Callable[..., Any] | None:
    """Returns the outermost `action_masks` method that is for `env`'s action space, or None."""
    for layer in _layers(env):
        method: Callable[..., Any] | None = getattr(layer, "action_masks", None)
        if callable(method):
            space = getattr(env, "action_space", None)  # PettingZoo's is a method, and is trusted
            if callable(space) or getattr(layer, "action_space", space) == space:
                return method
    return None


def _keeps_statistics(attributes: Mapping[str, Any]) -> bool:
    """Returns whether an object's attribute names suggest running statistics, as `obs_rms` does."""
    words = {word for name in attributes for word in name.lower().split("_")}
    is_counted = bool(words & _SPREADS) and ("count" in words or "n" in attributes)
    return "rms" in words or (bool(words & _MEANS) and ("running" in words or is_counted))
