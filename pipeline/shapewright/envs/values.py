"""Checks single values from an env, so that none is silently reshaped, broadcast or rounded."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import TRACE_DIFFERS
from shapewright.shapes import Spec, is_float
from shapewright.shapes.dtypes import declarable
from shapewright.shapes.keys import is_action_mask, is_observation
from shapewright.shapes.padding import exists, is_padding_mask

Array = NDArray[Any]
Arrays = dict[str, Array]
MAPPINGS = (dict, Mapping)
"""The mapping types, for `isinstance`. `dict` comes first because it is much faster to test."""
_MISSING = "none"


@dataclass(eq=False)
class WrongValueError(Exception):
    """Describes what an env returned in place of a declared value."""

    description: str = _MISSING
    array: Array | None = None
    """The returned array if its shape or dtype is wrong, and None for any other problem."""
    is_finite: bool = True
    mask: Any = None
    """True at each entry that is out of the spec's range, or None for any other problem."""

    @property
    def is_missing(self) -> bool:
        return self.description == _MISSING

    def __str__(self) -> str:
        return self.description


class Column:
    """Checks an env's values for one key against its spec. An action mask also needs `action`."""

    def __init__(self, key: str, spec: Spec, action: Spec | None = None) -> None:
        self.key, self.spec, self.is_mask = key, spec, is_action_mask(key)
        self.is_given = not is_padding_mask(key, spec)
        """True if the env supplies this key. False for an action mask that only hides padding."""
        self._shape, self._has_choices = spec.feature_shape, bool(spec.choices)
        self._dtype, self._is_float = np.dtype(spec.dtype), is_float(spec.dtype)
        self._needs_exact_dtype = spec.kind == "continuous" and is_observation(key)
        self._offsets = np.cumsum([0, *spec.classes[:-1]])
        self._low, self._high = _limits(spec)
        self.blank = np.broadcast_to(self._blank(), spec.shape).copy()
        """Filler for dead agents: zeros, or the nearest valid value. A mask allows all actions."""
        if self.is_mask and action and action.agent_sizes:
            self.blank[...] = np.reshape(exists(action), spec.shape[-1 - len(self._shape) :])

    def checked(self, value: Any, lead: tuple[int, ...] = ()) -> Array:
        """Returns a value as an array of shape `[*lead, *features]`, or raises WrongValueError.

        The array may have another dtype than the spec, but only if casting it loses nothing.
        """
        shape = lead + self._shape
        if type(value) is np.ndarray and value.shape == shape and value.dtype == self._dtype:
            return value
        array = as_array(flat_mask(value) if self.is_mask else value)
        if self.is_mask and _is_in_parts(value) and array.size == prod(shape):
            array = array.reshape(shape)
        must_be_exact = self._needs_exact_dtype and hasattr(value, "dtype")
        if array.shape != shape or (must_be_exact and declarable(array.dtype.name) != self._dtype):
            raise WrongValueError(f"{list(array.shape)} {array.dtype}", array)
        if not self._is_float:
            with np.errstate(invalid="ignore"):
                if (changed := array.astype(self._dtype) != array).any():
                    first = array[changed].flat[0]
                    raise WrongValueError(f"the value {first}", is_finite=np.isfinite(first))
        return array

    def outside(self, values: Array) -> WrongValueError | None:
        """Returns an error if any value is not finite or out of the spec's range, or else None."""
        tests = [~np.isfinite(values)] if self._is_float else []
        if self._low is not None:
            tests.append(values < self._low)
        if self._high is not None:
            tests.append(values > self._high)
        if self.spec.kind != "continuous" and self._is_float:
            tests.append(values != np.floor(values))
        if any(map(np.count_nonzero, tests)):
            wrong = np.any(tests, 0)
            first = values[wrong][0]
            return WrongValueError(f"the value {first}", is_finite=np.isfinite(first), mask=wrong)
        if self.spec.kind in ("one_hot", "multi_one_hot"):
            ones = np.add.reduceat(values, self._offsets, axis=-1, dtype=np.int64)
            if (ones != 1).any():
                return WrongValueError(f"a row with {ones[ones != 1][0]} ones", mask=ones != 1)
        return None

    def refuse_unsendable(self, actions: Array) -> None:
        """Raises a Fault if a discrete action is not one of the spec's classes."""
        if self._has_choices and (outside := self.outside(actions)):
            message = f"the env is sent {outside} as `{self.key}`, which rules that out"
            raise Fault(TRACE_DIFFERS(message, "transforms"))

    def _blank(self) -> Array:
        blank = np.full(self._shape, self.is_mask, self._dtype)
        if self.spec.kind in ("one_hot", "multi_one_hot"):
            blank[..., self._offsets] = 1
        clipped: Array = np.clip(blank.astype(float), self._low, self._high).astype(self._dtype)
        return clipped


def as_array(value: Any) -> Array:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise WrongValueError(_describe(value))
    return array


def single_numbers(value: Any, shape: tuple[int, ...]) -> Array:
    """Returns `value` as an array, or raises unless its shape is `shape` or `[*shape, 1]`."""
    array = as_array(value)
    if array.shape not in (shape, (*shape, 1)):
        raise WrongValueError(f"{list(array.shape)} {array.dtype}")
    return array.reshape(shape)


def fingerprint(value: Any) -> Any:
    """Returns a copy of a nested value with its arrays as bytes, so that `==` can compare it."""
    if isinstance(value, MAPPINGS):
        return {name: fingerprint(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [fingerprint(item) for item in value]
    if isinstance(value, int):  # a generator's state may be too large for an array
        return value
    array = np.asarray(value)
    return array.tobytes() if array.dtype.kind != "O" else type(value)


def flat_mask(mask: Any) -> Any:
    """Flattens an action mask given as one array per `MultiDiscrete` part. Others pass through."""
    if not _is_in_parts(mask):
        return mask
    return np.concatenate([as_array(flat_mask(part)).ravel() for part in mask])


def pick(value: Any, path: tuple[str, ...]) -> Any:
    """Returns the leaf of a nested observation at `path`, or raises WrongValueError."""
    for depth, name in enumerate(path):
        if isinstance(value, tuple) and name.isdecimal() and int(name) < len(value):
            value = value[int(name)]
        elif isinstance(value, MAPPINGS) and name in value:
            value = value[name]
        else:
            raise WrongValueError(f"{_describe(value)}, with no `{name}`" if depth else _MISSING)
    return value


def _is_in_parts(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and any(not np.isscalar(part) for part in mask)


def _describe(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a mapping of {list(value)}"
    if isinstance(value, np.ndarray):
        return f"{list(value.shape)} {value.dtype}"
    return _MISSING if value is None else f"a {type(value).__name__} that is no array of numbers"


def _limits(spec: Spec) -> tuple[Any, Any]:
    if spec.is_index:
        classes = np.asarray(spec.classes if spec.kind == "multi_categorical" else spec.classes[0])
        return spec.start, spec.start + classes - 1
    if spec.kind != "continuous":
        return 0, 1
    if spec.dtype == "uint8" and (spec.low or 0, spec.high or 255) == (0, 255):
        return None, None  # every byte is in range, and images are large
    # A bound is rounded as the values are: float32(0.1) is more than 0.1.
    dtype = spec.dtype if is_float(spec.dtype) else None
    low, high = (None if b is None else np.asarray(b, dtype) for b in (spec.low, spec.high))
    return low, high
