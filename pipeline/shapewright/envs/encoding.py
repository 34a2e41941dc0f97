"""Declared actions, in the form that an env's own space has."""

from collections.abc import Callable
from math import inf

import numpy as np

from shapewright.envs.values import Array
from shapewright.shapes import Spec, is_float
from shapewright.shapes.bounds import PERHAPS_NO_LIMIT, without_huge_bounds
from shapewright.shapes.rearranging import value_range
from shapewright.shapes.spec import Bound


def can_encode(declared: Spec, live: Spec) -> bool:
    """Whether every declared action is, or stands for, one that the space contains."""
    if live.choices:
        same_start = live.start == declared.start or not (live.is_index and declared.is_index)
        return live.choices == declared.choices and same_start
    if live.feature_shape != declared.feature_shape:
        return False
    low: Bound
    high: Bound
    if declared.kind != "continuous":
        low, high = value_range(declared)
    elif live.kind == "continuous" and is_float(live.dtype):
        low, high = declared.low, declared.high
    else:
        return False

    def rounded(bound: Bound, unset: float) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(unset if bound is None else bound, np.float32)

    # A space's huge bound need not be declared. The encoder still clips to it.
    live = without_huge_bounds(live, PERHAPS_NO_LIMIT)
    lowest, highest = (0, 1) if live.kind == "binary" else (live.low, live.high)
    above = rounded(low, -inf) >= rounded(lowest, -inf)
    return bool(above.all() and (rounded(high, inf) <= rounded(highest, inf)).all())


def encoder(declared: Spec, live: Spec) -> Callable[[Array], Array]:
    """Encodes one agent's actions in all envs, `[env, ...]`, into a new array."""
    offsets = np.cumsum([0, *live.choices[:-1]])

    def clipped(actions: Array) -> Array:
        # The declared bounds lie within the space's only up to rounding.
        low, high = (
            None if b is None else np.asarray(b, live.dtype) for b in (live.low, live.high)
        )
        result: Array = np.clip(actions.astype(live.dtype), low, high)
        return result

    def indices(actions: Array) -> Array:
        hot = actions.reshape(len(actions), -1).nonzero()[1].reshape(len(actions), -1)
        result: Array = hot - offsets + live.start
        return result

    def one_hots(actions: Array) -> Array:
        hot = np.zeros((len(actions), live.width), bool)
        places = offsets + actions.reshape(len(actions), -1).astype(np.int64) - declared.start
        np.put_along_axis(hot, places, True, -1)
        return hot

    convert: Callable[[Array], Array] = clipped if declared.kind == "continuous" else np.asarray
    if live.choices and declared.is_index != live.is_index:
        convert = indices if live.is_index else one_hots
    return lambda actions: convert(actions).astype(live.dtype).reshape(-1, *live.feature_shape)
