"""Builds an env's compiled twin, and trusts it only after playing it beside the original."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache, partial
from itertools import islice
from math import inf
from typing import Any

from shapewright.backend.trace import Trace
from shapewright.building import build
from shapewright.component import Recipe
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import NO_TWIN
from shapewright.envs.arrays import ArrayVectorEnv
from shapewright.envs.side_by_side import difference, side_by_side
from shapewright.envs.values import Array
from shapewright.envs.vector_env import Arrays, LocalVectorEnv, VectorEnv
from shapewright.plan import Plan

_KEY = "env.compiled"
_ENVS, _STEPS, _SECONDS = 2, 256, 5.0
"""The trial's size. That many steps end an episode of each env that has a twin."""


class _UnusableError(Exception):
    """Raised with the reason why a twin cannot stand in for its env."""


def trusted_twin(
    plan: Plan, trace: Trace, make_original: Callable[[Plan], LocalVectorEnv]
) -> ArrayVectorEnv | None:
    """Returns the twin's vector env. If it cannot be used, warns or, if it is required, raises."""
    assert plan.env is not None
    if (twin := plan.env.twin) is None:
        return None
    try:
        if twin.recipe is None:
            raise _UnusableError(twin.lacks)
        small = plan.for_envs(min(_ENVS, plan.envs))
        with closing(make_original(small)) as original:
            _try(original, _Candidate(partial(_built, small, twin.recipe, original)), small)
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
        return None  # it is the original's, and the run's own envs raise it with their true sizes
    trace.note(
        f"Training on a compiled twin of `{plan.env.source.id}`. Evaluation uses the original."
    )
    return _built(plan, twin.recipe, original, mismatch=partial(trace.record, "env"))


def _built(plan: Plan, recipe: Recipe, original: LocalVectorEnv, **options: Any) -> ArrayVectorEnv:
    assert plan.env is not None
    make = partial(build, recipe, source=plan.env.source, groups=original.members)
    return ArrayVectorEnv(make, plan.specs("env"), **options)


def _try(original: VectorEnv, twin: VectorEnv, plan: Plan) -> None:
    """Plays at random. The clock starts after the first step, which may have to compile."""
    pairs, deadline = side_by_side(original, twin, plan.specs("env"), plan.seed), inf
    for number, (expected, found) in enumerate(islice(pairs, min(_STEPS, plan.total_frames + 1))):
        if differs := difference(expected, found):
            raise _UnusableError(f"the twin differs from it, where {differs}")
        deadline = time.monotonic() + _SECONDS if number == 1 else deadline
        if time.monotonic() > deadline:
            return


class _Candidate(VectorEnv):
    """A twin on trial. Whatever it raises is a reason not to use it."""

    def __init__(self, make: Callable[[], VectorEnv]) -> None:
        self._make = cache(make)

    def reset(self, chosen: Array, seeds: Sequence[int] | None = None) -> Arrays:
        with _as_unusable():
            return self._make().reset(chosen, seeds)

    def step(self, actions: Mapping[str, Array]) -> Arrays:
        with _as_unusable():
            return self._make().step(actions)


@contextmanager
def _as_unusable() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error.diagnostics[0].message if isinstance(error, Fault) else repr(error)
        raise _UnusableError(f"the twin cannot run: {cause}") from error
