"""What the adapters for Gymnasium and PettingZoo share: the habits of envs that people write."""

import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from shapewright.component import EnvSource
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import ENV_HABIT
from shapewright.envs.rng import generators_of, state_of
from shapewright.envs.simulator import ExternalEnvSimulator, NativeSpace, TimeStep
from shapewright.envs.values import MAPPINGS, fingerprint
from shapewright_plugins.envs.spaces import AgentSpaces

_FINAL = ("final_obs", "final_observation", "terminal_observation")
"""Where Gymnasium and Stable-Baselines3 put the last observation of an env that resets itself."""
_MEANS, _SPREADS = {"mean", "mu", "avg"}, {"var", "variance", "std", "m2", "sigma"}


class PlainSimulator(ExternalEnvSimulator):
    """A simulator of one Python env, which may lie inside wrappers.

    A stock env is its library's own, and never resets itself. A lent one is the user's.
    """

    def __init__(self, source: EnvSource, env: Any, *, is_stock: bool, is_lent: bool) -> None:
        self.env, self.habits, self.has_own_generator = env, source.habits, is_stock
        self._plain_mask_leaves = source.plain_mask_leaves
        self._spaces_by_agent: dict[str, AgentSpaces] = {}
        layers = list(_layers(env))
        methods = [
            method
            for each in layers
            if callable(method := getattr(each, "action_masks", None)) and _acts_alike(env, each)
        ]
        is_used = methods and "action_masks" not in self.habits.ignore
        self._mask_method: Callable[..., Any] | None = methods[0] if is_used else None
        self._resets = _ResetCounter(layers[-1])
        self._steps = 0
        if not (is_stock or is_lent):
            self._resets.attach()
            names = [*source.args, *inspect.signature(type(layers[-1]).__init__).parameters]
            self.is_seeded_when_made = any("seed" in str(name) for name in names)

    def reset(self, seed: int | None) -> TimeStep:
        self._steps = 0
        return self.shown(*self.unpacked(self.env.reset(seed=seed), "reset", 2))

    def review(self) -> Iterator[Diagnostic]:
        """Yields an error for a known normalising wrapper, and a warning for a likely one."""
        if "running_statistics" in self.habits.ignore:
            return
        for layer in _layers(self.env):
            own = getattr(layer, "__dict__", {})
            if own.get("_update_running_mean", True) and _keeps_statistics(own):
                message = (
                    f"`{type(layer).__name__}` keeps running statistics, which start afresh in "
                    "evaluation, after `resume` and with `load`"
                )
                fix = (
                    "use the transform `{type: normalize}` in its place, or for rewards "
                    "`algorithm.normalize_values`; `env.ignore: [running_statistics]` keeps it"
                )
                found = ENV_HABIT(message, "env.ignore", help=fix)
                yield found if "obs_rms" in own else found.as_warning()

    def generators(self) -> list[Any]:
        if self.habits.reseed is False or self.has_own_generator:
            return []
        return [each for layer in _layers(self.env) for _, each in generators_of(layer)]

    def needs_every_seed(self) -> bool:
        """Whether something is the same after two seeded resets, and not after the next ones."""
        first, then, again, then_again = (self._after_reset(seed) for seed in (0, None, 0, None))
        return any(
            state == again.get(name) and then.get(name) != then_again.get(name)
            for name, state in first.items()
        )

    def native_spaces(self, agent: str) -> Mapping[str, NativeSpace]:
        return self._spaces_by_agent[agent].native()

    def picture(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _agent_spaces(self, agent: str, observation: Any, action: Any) -> AgentSpaces:
        is_plain = any(fnmatchcase(str(agent), each) for each in self._plain_mask_leaves)
        self._spaces_by_agent[agent] = AgentSpaces(observation, action, keeps_mask_leaf=is_plain)
        return self._spaces_by_agent[agent]

    def _at_time_limit(
        self, ends: Mapping[str, Any], cuts: Mapping[str, Any]
    ) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        """Counts a step. Returns its flags, with terminations at the time limit as truncations."""
        self._steps += 1
        if self._steps - 1 == (limit := self.habits.stated_time_limit):
            message = f"an episode has gone on beyond the {limit:,} steps of `env.time_limit`"
            fix = "set it to the env's own limit; the transform `step_limit` makes a shorter one"
            raise Fault(ENV_HABIT(message, "env.time_limit", help=fix))
        if not self.habits.time_limit or self._steps not in (limit, self.likely_time_limit):
            return ends, cuts
        return dict.fromkeys(ends, False), {a: is_set(ends[a]) or is_set(cuts[a]) for a in ends}

    def _has_reset_itself(self, resets_before: int) -> bool:
        """Whether the step that has just ended an episode has also begun the next."""
        if self._resets.count > resets_before:
            self.noticed |= {"autoreset"}
        given = self.habits.autoreset
        return self._resets.count > resets_before if given is None else given

    def _last_observation(self, observation: Any, info: Any, *, has_reset: bool) -> Any:
        """Returns what an agent that is done sees, or None if the env does not say."""
        if isinstance(info, MAPPINGS) and self.habits.autoreset is not False:
            for name in _FINAL:
                if info.get(name) is not None:
                    return info[name]
        return None if has_reset else observation

    def _with_mask(self, seen: dict[str, Any], mask: Any) -> dict[str, Any]:
        """Adds what `action_masks()` has given, unless the env has shown a mask already."""
        self.noticed |= {"action_masks"}
        return {"action_mask": deepcopy(mask), **seen}

    def _after_reset(self, seed: int | None) -> dict[Any, Any]:
        """Resets the env. Returns what it shows, and the state of each generator that it has."""
        found: dict[Any, Any] = {"seen": dict(self.reset(seed).seen)}
        found |= {"random": random.getstate(), "numpy": np.random.get_state(legacy=False)}
        for depth, layer in enumerate(_layers(self.env)):
            found |= {(depth, path): state_of(rng) for path, rng in generators_of(layer)}
        return {name: fingerprint(value) for name, value in found.items()}


class _ResetCounter:
    """Stands in for an env's `reset`, so that a call from within its `step` shows."""

    def __init__(self, env: Any) -> None:
        self.count, self._env, self._reset = 0, env, env.reset

    def attach(self) -> None:
        if "reset" not in getattr(self._env, "__dict__", ["reset"]):
            vars(self._env)["reset"] = self

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self.count += 1
        return self._reset(*arguments, **options)


def is_librarys_own(source: EnvSource, env: Any, *packages: str) -> bool:
    """Whether all of an env's code lies in these packages."""
    is_bare = bool(source.id) and not source.wrappers
    return is_bare and type(env.unwrapped).__module__.startswith(packages)


def is_set(flag: Any) -> bool:
    """Reads a done flag of any form. One that is no single number is refused when it is copied."""
    return flag if type(flag) is bool else bool(np.any(flag))


def with_spaces(env: Any, read: Callable[[], Any]) -> Any:
    """Returns what `read` finds of the env's spaces, after a reset if it has none before."""
    try:
        return read()
    except (AttributeError, LookupError, TypeError):
        env.reset(seed=0)
        return read()


def _layers(env: Any) -> Iterator[Any]:
    """Yields the wrappers, outermost first, and then the env inside them."""
    met: list[Any] = []
    while hasattr(env, "reset") and not any(env is each for each in met):
        met.append(env)
        yield env
        own = getattr(env, "__dict__", {})
        inner = next((own[name] for name in ("env", "aec_env", "_env") if name in own), None)
        core = getattr(env, "unwrapped", None)
        is_wrapper = core is None or core is getattr(inner, "unwrapped", None)
        env = inner if is_wrapper else None


def _acts_alike(env: Any, layer: Any) -> bool:
    """Whether no wrapper has changed the action space. PettingZoo's is a method, and is trusted."""
    outer = getattr(env, "action_space", None)
    return callable(outer) or bool(getattr(layer, "action_space", outer) == outer)


def _keeps_statistics(attributes: Mapping[str, Any]) -> bool:
    """Goes by names: `obs_rms`, `running_mean`, or a mean and a spread beside a count."""
    words = {word for name in attributes for word in name.lower().split("_")}
    has_mean = bool(words & _MEANS)
    is_counted = bool(words & _SPREADS) and ("count" in words or "n" in attributes)
    return "rms" in words or (has_mean and ("running" in words or is_counted))
