"""Builds an env's twin, a compiled reimplementation, after checking it against the original."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import cache, partial
from itertools import islice
from math import inf
from types import SimpleNamespace
from typing import Any

from shapewright.backend.trace import Trace
from shapewright.building import build
from shapewright.component import Recipe
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import NO_TWIN
from shapewright.envs.arrays import ArrayVectorEnv
from shapewright.envs.side_by_side import difference, side_by_side
from shapewright.envs.vector_env import LocalVectorEnv, VectorEnv
from shapewright.plan import Plan

_KEY = "env.compiled"
_ENVS, _STEPS, _SECONDS = 2, 256, 5.0
"""The size of the comparison. Every env that has a twin ends an episode within that many steps."""


class _UnusableError(Exception):
    """Raised with the reason why a twin cannot replace its env."""


def trusted_twin(
    plan: Plan, trace: Trace, make_original: Callable[[Plan], LocalVectorEnv]
) -> ArrayVectorEnv | None:
    """Returns the verified twin, or None. An unusable twin warns, or raises if it is required."""
    assert plan.env is not None
    if (twin := plan.env.twin) is None:
        return None
    try:
        if twin.recipe is None:
            raise _UnusableError(twin.lacks)
        small = plan.for_envs(min(_ENVS, plan.envs))
        with closing(make_original(small)) as original:
            _compare(original, cache(partial(_twin_env, small, twin.recipe, original)), small)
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
    trace.note(
        f"Training on a compiled twin of `{plan.env.source.id}`. Evaluation uses the original."
    )
    return _twin_env(plan, twin.recipe, original, mismatch=partial(trace.record, "env"))


def _twin_env(
    plan: Plan, recipe: Recipe, original: LocalVectorEnv, **options: Any
) -> ArrayVectorEnv:
    assert plan.env is not None
    make = partial(build, recipe, source=plan.env.source, groups=original.members)
    return ArrayVectorEnv(make, plan.specs("env"), **options)


def _compare(original: VectorEnv, make_twin: Callable[[], VectorEnv], plan: Plan) -> None:
    """Plays random actions in both envs. Raises `_UnusableError` if the twin differs or fails."""

    def call_twin(method: str, *args: Any) -> Any:
        try:
            return getattr(make_twin(), method)(*args)
        except Exception as error:
            cause = error.diagnostics[0].message if isinstance(error, Fault) else repr(error)
            raise _UnusableError(f"the twin cannot run: {cause}") from error

    twin: Any = SimpleNamespace(reset=partial(call_twin, "reset"), step=partial(call_twin, "step"))
    pairs, deadline = side_by_side(original, twin, plan.specs("env"), plan.seed), inf
    for number, (expected, actual) in enumerate(islice(pairs, min(_STEPS, plan.total_frames + 1))):
        if differs := difference(expected, actual):
            raise _UnusableError(f"the twin differs from it, where {differs}")
        if number == 1:  # the first step may have had to compile, so it is not timed
            deadline = time.monotonic() + _SECONDS
        if time.monotonic() > deadline:
            return
