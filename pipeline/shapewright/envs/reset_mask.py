"""Detects an array env whose `reset` restarts all envs, and not only those in the reset mask.

The observations that `reset` returns for the other envs prove nothing, since they may be filler or
fresh noise. So a throwaway batch replays the same episodes several times, with different resets.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shapewright.diagnostics import Diagnostic
from shapewright.diagnostics.run_codes import ENV_HABIT
from shapewright.envs.arrays import ArrayEnv, ArrayVectorEnv
from shapewright.envs.encoding import random_actions
from shapewright.envs.env_setup import EnvSetup
from shapewright.envs.rng import PerEnvRng
from shapewright.envs.values import Array, Arrays
from shapewright.shapes.batches import for_envs
from shapewright.shapes.keys import is_observation

_MAX_ENVS, _MAX_STEPS, _DISTURBED_STEPS = 8, 256, 3
_TRIALS, _ALLOWED_MISSES = 8, 2
"""How many seeds `reset` is tested with, and how many of them a faulty one may pass by chance."""


def ignored_reset_mask(make: Callable[[int], ArrayEnv], setup: EnvSetup) -> Diagnostic | None:
    """Returns an error if `reset` restarts envs outside its mask. `make(n)` builds n envs."""
    envs, counts = min(_MAX_ENVS, setup.envs), Counter[str]()
    small = EnvSetup(partial(make, envs), for_envs(setup.specs, envs), timeout=setup.timeout)
    for seed in range(_TRIALS):
        play = partial(_play, small, seed)
        for trial in (_changed_by_partial_reset, _changed_by_empty_reset):
            with suppress(Exception):  # the run reports any other error, with the true sizes
                if keys := trial(play):
                    counts.update(keys)
                    break
        if seed + 1 - max(counts.values(), default=0) > _ALLOWED_MISSES:
            return None
    message = "`reset` restarts envs that it was not asked to"
    note = f"in a trial, it changed `{counts.most_common(1)[0][0]}` in envs that were still running"
    fix = "change only the rows that `chosen` selects, as in `self.steps[chosen] = 0`; "
    fix += "`env.ignore: [reset_mask]` skips this check"
    return ENV_HABIT(message, "env.target", notes=[note], help=fix)


class _ResetRecorder:
    """Wraps an array env, and records the observations of the envs that a reset should leave alone.

    `before` and `after` get one entry at each reset. With `resets_all`, the mask is made all True.
    """

    def __init__(self, env: Any, *, resets_all: bool) -> None:
        self._env, self._resets_all = env, resets_all
        self._last: Arrays = {}
        self.before: list[Arrays] = []
        self.after: list[Arrays] = []
        self.close = getattr(env, "close", lambda: None)

    def reset(self, reset_mask: Array, seeds: Sequence[int] | None, /) -> Mapping[str, Any]:
        before, unselected = self._last, ~reset_mask
        result = self._record(self._env.reset(reset_mask | self._resets_all, seeds))
        if before:
            self.before.append({key: rows[unselected] for key, rows in before.items()})
            self.after.append({key: rows[unselected] for key, rows in self._last.items()})
        return result

    def step(self, actions: Mapping[str, Array], /) -> Mapping[str, Any]:
        return self._record(self._env.step(actions))

    def _record(self, result: Mapping[str, Any]) -> Mapping[str, Any]:
        self._last = {key: np.array(result[key]) for key in result if is_observation(key)}
        return result


_Play = Callable[..., tuple[list[Arrays], _ResetRecorder]]


def _changed_by_partial_reset(play: _Play) -> list[str]:
    """Returns the keys that change in other envs, if resetting env 0 in fact resets all envs."""
    steps, env = play(resets_first=True)
    if not (changed := _differing(env.before, env.after)):
        return []
    full_steps, full_env = play(resets_first=True, resets_all=True)
    return [] if _differing(steps, full_steps) or _differing(env.after, full_env.after) else changed


def _changed_by_empty_reset(play: _Play) -> list[str]:
    """Returns the output keys that change after a reset of no envs, which should do nothing.

    A key is left out if it changes again when that reset is repeated: the reset then only advances
    a random generator that the envs share, and does not restart them.
    """
    once, _ = play(empty_resets=1)
    keys = _differing(play()[0], once)
    for count in (2, 3):
        unstable = _differing(once, play(empty_resets=count)[0]) if keys else []
        keys = [key for key in keys if key not in unstable]
    return keys


def _play(
    setup: EnvSetup,
    seed: int,
    *,
    resets_first: bool = False,
    resets_all: bool = False,
    empty_resets: int = 0,
) -> tuple[list[Arrays], _ResetRecorder]:
    """Plays a random episode per env, with extra resets, to test that `reset` obeys its mask.

    Returns each step's arrays (0 for ended envs) and the recorder. Each early step is followed by
    `empty_resets` resets of no envs. With `resets_first`, env 0 is reset after those steps.
    """
    rng, steps, running = np.random.default_rng(seed), list[Arrays](), np.ones(setup.envs, bool)
    with PerEnvRng(seed, start_with=0):
        recorder = _ResetRecorder(setup.make(), resets_all=resets_all)
        with closing(ArrayVectorEnv(replace(setup, make=lambda: recorder))) as env:
            outputs = env.reset(running, rng.integers(2**31, size=len(running)).tolist())
            while running.any() and len(steps) < _MAX_STEPS:
                outputs = env.step(random_actions(setup.specs, outputs, rng))
                steps.append({key: (array.T * running).T for key, array in outputs.items()})
                reset_mask = outputs["done"][:, 0].copy()
                running = running & ~reset_mask
                reset_mask[0] |= resets_first and len(steps) == _DISTURBED_STEPS
                for _ in range(empty_resets if len(steps) <= _DISTURBED_STEPS else 0):
                    env.reset(np.zeros_like(reset_mask))
                if reset_mask.any():
                    outputs = env.reset(reset_mask)
    return steps, recorder


def _differing(first: Sequence[Arrays], second: Sequence[Arrays]) -> list[str]:
    if not first:
        return []
    pairs, equal = list(zip(first, second, strict=False)), partial(np.array_equal, equal_nan=True)
    return [key for key in first[0] if not all(equal(a[key], b[key]) for a, b in pairs)]
