"""Builds an env's twin, a compiled reimplementation, after checking it against the original."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from math import inf
from typing import Any

import numpy as np

from shapewright.backend.trace import Trace
from shapewright.building import build
from shapewright.component import Recipe
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import NO_TWIN
from shapewright.envs.arrays import ArrayVectorEnv
from shapewright.envs.encoding import random_actions
from shapewright.envs.env_setup import EnvSetup
from shapewright.envs.values import Arrays
from shapewright.envs.vector_env import LocalVectorEnv, VectorEnv
from shapewright.plan import Plan
from shapewright.shapes import Specs
from shapewright.shapes.keys import following

_KEY = "env.compiled"
_ROUNDING = 1e-6
_ENVS, _STEPS, _SECONDS = 2, 256, 5.0
"""The most envs, steps and seconds for which a twin is compared with its original env."""


class _UnusableError(Exception):
    """Raised with the reason why a twin cannot replace its env."""


def trusted_twin(plan: Plan, trace: Trace, setup: Callable[[Plan], EnvSetup]) -> VectorEnv | None:
    """Returns the env's twin if it matches the original in a short random rollout, or else None.

    An unusable twin gives a warning, or a Fault if `env.compiled` requires a twin.
    """
    assert plan.env is not None
    if (twin := plan.env.twin) is None:
        return None
    try:
        if twin.recipe is None:
            raise _UnusableError(twin.lacks)
        small = plan.for_envs(min(_ENVS, plan.envs))
        with closing(LocalVectorEnv(setup(small))) as original:
            _compare(original, _twin_play(small, twin.recipe, original), small)
    except _UnusableError as error:
        if twin.is_required:
            fix = "use `env.compiled: auto` or `false`"
            raise Fault(NO_TWIN(f"no twin can be used: {error}", _KEY, help=fix)) from None
        fix = "set `env.compiled: false` to do so without this warning"
        message = f"the run trains on the library's own env: {error}"
        trace.warn(NO_TWIN(message, _KEY, help=fix).as_warning())
        return None
    except Fault:
        if twin.is_required:
            raise
        return None  # the original failed, and the run's envs will report that with the true sizes
    env_id = plan.env.source.id or str(plan.env.source.target).rpartition(".")[2]
    trace.note(f"Training on a compiled twin of `{env_id}`. Evaluation uses the original.")
    return _twin_env(plan, twin.recipe, original, mismatch=partial(trace.record, "env"))


def _twin_env(plan: Plan, recipe: Recipe, original: LocalVectorEnv, **options: Any) -> VectorEnv:
    assert plan.env is not None
    make = partial(build, recipe, source=plan.env.source, groups=original.members)
    return ArrayVectorEnv(EnvSetup(make, plan.specs("env"), **options))


def _twin_play(plan: Plan, recipe: Recipe, original: LocalVectorEnv) -> Iterator[Arrays]:
    """Builds the twin and yields its `random_play`. Raises `_UnusableError` if the twin fails."""
    try:
        yield from random_play(_twin_env(plan, recipe, original), plan.specs("env"), plan.seed)
    except Exception as error:
        cause = error.diagnostics[0].message if isinstance(error, Fault) else repr(error)
        raise _UnusableError(f"the twin cannot run: {cause}") from error


def _compare(original: VectorEnv, twin_play: Iterator[Arrays], plan: Plan) -> None:
    """Plays the original env as the twin plays. Raises `_UnusableError` if their outputs differ."""
    pairs = zip(random_play(original, plan.specs("env"), plan.seed), twin_play, strict=True)
    deadline = inf
    for number, (expected, actual) in enumerate(islice(pairs, min(_STEPS, plan.total_frames + 1))):
        if differs := _difference(expected, actual):
            raise _UnusableError(f"the twin differs from it, where {differs}")
        if number == 1:  # the first step may have had to compile, so it is not timed
            deadline = time.monotonic() + _SECONDS
        if time.monotonic() > deadline:
            return


def random_play(env: VectorEnv, specs: Specs, seed: int) -> Iterator[Arrays]:
    """Yields the output of each reset and step of endless play. `seed` decides all the actions."""
    rng, reset_mask = np.random.default_rng(seed), np.ones(specs[following("done")].shape[0], bool)
    seeds: list[int] | None = rng.integers(2**32, size=len(reset_mask)).tolist()
    while True:
        if reset_mask.any():
            yield env.reset(reset_mask, seeds)
        result = env.step(random_actions(specs, {}, rng))
        yield result
        reset_mask, seeds = result["done"][:, 0], None


def _difference(expected: Arrays, actual: Arrays) -> str | None:
    for key, array in expected.items():
        if not (is_close := np.isclose(actual[key], array, _ROUNDING, _ROUNDING)).all():
            index = tuple(np.argwhere(~is_close)[0].tolist())
            return f"`{key}` at {list(index)} is {actual[key][index]:g}, not {array[index]:g}"
    return None
