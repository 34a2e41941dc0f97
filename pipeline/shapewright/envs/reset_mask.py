"""Finds out whether a batch of envs also restarts envs that a reset has not chosen.

What a reset returns for those envs proves nothing by itself, since it may be a filler or fresh
noise. So a spare batch plays the same episodes several times, with different resets.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

import numpy as np

from shapewright.diagnostics import Diagnostic
from shapewright.diagnostics.run_codes import ENV_HABIT
from shapewright.envs.arrays import ArrayEnv, ArrayVectorEnv
from shapewright.envs.rng import PerEnvRng
from shapewright.envs.side_by_side import random_actions
from shapewright.envs.values import Array
from shapewright.envs.vector_env import Arrays
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes, for_envs
from shapewright.shapes.keys import following, is_observation

_MOST_ENVS, _MOST_STEPS, _DISTURBED_STEPS = 8, 256, 3
_TRIALS, _ALLOWED_MISSES = 8, 2
"""A restart must show in most trials, since the plays of a single trial can agree by chance."""


def ignored_reset_mask(
    make: Callable[[int], ArrayEnv], specs: Specs, timeout: float
) -> Diagnostic | None:
    """Returns an error if the env ignores the mask. `make` is given the number of envs."""
    envs = min(_MOST_ENVS, specs[following("done")].shape[0])
    specs, counts = for_envs(specs, envs), Counter[str]()
    for seed in range(_TRIALS):
        play = partial(_play, partial(make, envs), specs, timeout, seed)
        for trial in (_changed_as_by_a_full_reset, _changed_by_an_empty_reset):
            with suppress(Exception):  # the run reports any other fault, with the true sizes
                if keys := trial(play):
                    counts.update(keys)
                    break
        if seed + 1 - max(counts.values(), default=0) > _ALLOWED_MISSES:
            return None
    return ENV_HABIT(
        "`reset` restarts envs that it was not asked to",
        "env.target",
        notes=[f"in a trial, it changed `{counts.most_common(1)[0][0]}` in envs that play on"],
        help="change only the rows that `chosen` selects, as in `self.steps[chosen] = 0`; "
        "`env.ignore: [reset_mask]` skips this check",
    )


class _Watched:
    """An array env that notes what a reset shows of the envs that were not chosen.

    With `resets_all`, every reset restarts all envs.
    """

    def __init__(self, env: Any, *, resets_all: bool) -> None:
        self._env, self._resets_all = env, resets_all
        self._last: Arrays = {}
        self.before: list[Arrays] = []
        self.after: list[Arrays] = []
        self.close = getattr(env, "close", lambda: None)

    def reset(self, chosen: Array, seeds: Sequence[int] | None, /) -> Mapping[str, Any]:
        before, others = self._last, ~chosen
        given = self._noted(self._env.reset(chosen | self._resets_all, seeds))
        if before:
            self.before.append({key: rows[others] for key, rows in before.items()})
            self.after.append({key: rows[others] for key, rows in self._last.items()})
        return given

    def step(self, actions: Mapping[str, Array], /) -> Mapping[str, Any]:
        return self._noted(self._env.step(actions))

    def _noted(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        self._last = {key: np.array(given[key]) for key in given if is_observation(key)}
        return given


_Play = Callable[..., tuple[list[Arrays], _Watched]]


def _changed_as_by_a_full_reset(play: _Play) -> list[str]:
    """Returns the observations that a partial reset changes, if it acts just as a full one."""
    steps, env = play(resets_first=True)
    if not (changed := _differing(env.before, env.after)):
        return []
    full_steps, full_env = play(resets_first=True, resets_all=True)
    return [] if _differing(steps, full_steps) or _differing(env.after, full_env.after) else changed


def _changed_by_an_empty_reset(play: _Play) -> list[str]:
    """Returns the keys whose later values change after a reset that has chosen no env.

    Such a reset may advance a random generator that the envs share. That changes the values
    again each time the reset is repeated, which a restart does not.
    """
    once, _ = play(empty_resets=1)
    keys = _differing(play()[0], once)
    for count in (2, 3):
        unstable = _differing(once, play(empty_resets=count)[0]) if keys else []
        keys = [key for key in keys if key not in unstable]
    return keys


def _play(
    make: Callable[[], ArrayEnv],
    specs: Specs,
    timeout: float,
    seed: int,
    *,
    resets_first: bool = False,
    resets_all: bool = False,
    empty_resets: int = 0,
) -> tuple[list[Arrays], _Watched]:
    """Plays at random until each env has ended an episode. An env's later steps are zeros.

    The first steps are followed by the `empty_resets`, or by a reset of env 0 with `resets_first`.
    """
    rng, steps = np.random.default_rng(seed), list[Arrays]()
    running = np.ones(specs[following("done")].shape[0], bool)
    with PerEnvRng(seed) as global_rng:
        global_rng.switch_to(0)
        watched = _Watched(make(), resets_all=resets_all)
        with closing(ArrayVectorEnv(lambda: watched, specs, timeout=timeout)) as env:
            shown = env.reset(running, rng.integers(2**31, size=len(running)).tolist())
            while running.any() and len(steps) < _MOST_STEPS:
                shown = env.step(
                    {group: random_actions(group, specs, shown, rng) for group in agent_axes(specs)}
                )
                steps.append({key: (array.T * running).T for key, array in shown.items()})
                chosen = shown["done"][:, 0].copy()
                running = running & ~chosen
                chosen[0] |= resets_first and len(steps) == _DISTURBED_STEPS
                for _ in range(empty_resets if len(steps) <= _DISTURBED_STEPS else 0):
                    env.reset(np.zeros_like(chosen))
                if chosen.any():
                    shown = env.reset(chosen)
    return steps, watched


def _differing(first: Sequence[Arrays], second: Sequence[Arrays]) -> list[str]:
    """Returns the keys whose values differ in the steps that both sequences have."""
    pairs = list(zip(first, second, strict=False))
    return [
        key
        for key in (first[0] if first else ())
        if not all(np.array_equal(a[key], b[key], equal_nan=True) for a, b in pairs)
    ]
