"""Converts actions from their declared spec to the env's own action space."""

from collections.abc import Callable
from math import inf

import numpy as np

from shapewright.envs.values import Array
from shapewright.shapes import Spec, is_float
from shapewright.shapes.bounds import PERHAPS_NO_LIMIT, without_huge_bounds
from shapewright.shapes.rearranging import value_range
from shapewright.shapes.spec import Bound


def can_encode(declared: Spec, live: Spec) -> bool:
    """Returns whether every action of the `declared` spec maps into the env's space, `live`."""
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

    def as_float32(bound: Bound, default: float) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(default if bound is None else bound, np.float32)

    # A space's huge bound need not be declared. The encoder still clips to it.
    live = without_huge_bounds(live, PERHAPS_NO_LIMIT)
    lowest, highest = (0, 1) if live.kind == "binary" else (live.low, live.high)
    above = as_float32(low, -inf) >= as_float32(lowest, -inf)
    return bool(above.all() and (as_float32(high, inf) <= as_float32(highest, inf)).all())


def encoder(declared: Spec, live: Spec) -> Callable[[Array], Array]:
    """Returns a function that converts one agent's actions, `[env, ...]`, into a new array."""
    offsets = np.cumsum([0, *live.choices[:-1]])

    def clipped(actions: Array) -> Array:
        # The declared bounds lie within the space's only up to rounding.
        low, high = (b if b is None else np.asarray(b, live.dtype) for b in (live.low, live.high))
        return np.asarray(np.clip(actions.astype(live.dtype), low, high))

    def indices(actions: Array) -> Array:
        hot = actions.reshape(len(actions), -1).nonzero()[1].reshape(len(actions), -1)
        return np.asarray(hot - offsets + live.start)

    def one_hots(actions: Array) -> Array:
        hot = np.zeros((len(actions), live.width), bool)
        columns = offsets + actions.reshape(len(actions), -1).astype(np.int64) - declared.start
        np.put_along_axis(hot, columns, True, -1)
        return hot

    convert: Callable[[Array], Array] = clipped if declared.kind == "continuous" else np.asarray
    if live.choices and declared.is_index != live.is_index:
        convert = indices if live.is_index else one_hots
    return lambda actions: convert(actions).astype(live.dtype).reshape(-1, *live.feature_shape)
