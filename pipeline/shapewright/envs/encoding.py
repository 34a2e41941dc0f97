"""Converts actions from their declared spec to the env's own space, and samples random actions."""

from collections.abc import Callable
from math import inf, prod

import numpy as np

from shapewright.envs.values import Array, Arrays
from shapewright.shapes import Spec, Specs, is_float
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.bounds import PERHAPS_NO_LIMIT, without_huge_bounds
from shapewright.shapes.rearranging import value_range
from shapewright.shapes.spec import Bound, paired_bounds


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
    """Returns a function from one agent's `declared` actions, `[env, ...]`, to the env's space."""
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


def random_actions(specs: Specs, obs: Arrays, rng: np.random.Generator) -> Arrays:
    """Samples actions for each group. They are legal under any `action_mask` in `obs`."""
    groups = agent_axes(specs)
    return {g: _sample(specs[f"{g}.action"], obs.get(f"{g}.action_mask"), rng) for g in groups}


def _sample(action: Spec, mask: Array | None, rng: np.random.Generator) -> Array:
    if action.choices:
        lead = action.shape[: len(action.batch)]
        scores = rng.random((prod(lead), sum(action.choices)))
        if mask is not None:
            scores += mask.reshape(scores.shape)
        parts = np.split(scores, np.cumsum(action.choices)[:-1], 1)
        if action.is_index:
            values = action.start + np.stack([part.argmax(1) for part in parts], 1)
        else:
            values = np.hstack([part == part.max(1, keepdims=True) for part in parts])
    elif action.kind == "binary":
        values = rng.integers(2, size=action.shape)
    else:
        low, high = np.transpose(paired_bounds(action.low, action.high))
        is_bounded, near = np.isfinite(low) & np.isfinite(high), np.clip(0, low + 1, high - 1)
        low, high = np.where(is_bounded, low, near - 1), np.where(is_bounded, high, near + 1)
        values = rng.uniform(low, high, action.shape)
    return np.asarray(values, action.dtype).reshape(action.shape)
