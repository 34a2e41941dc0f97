"""Checks what an env returns, so that nothing is reshaped, broadcast or rounded into place."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS, NOT_FINITE, TRACE_DIFFERS
from shapewright.shapes import Spec, is_float
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.dtypes import declarable
from shapewright.shapes.keys import is_action_mask, is_observation
from shapewright.shapes.padding import exists, is_padding_mask

Array = NDArray[Any]
MAPPINGS = (dict, Mapping)
"""For `isinstance` at every step: a dict is found without the slow test of an abstract class."""


class WrongValueError(Exception):
    """Raised with what an env returned in place of a declared value."""

    def __init__(self, found: str, array: Array | None = None) -> None:
        super().__init__(found)
        self.array = array
        """Set where the shape or the dtype is what is wrong."""


class Column:
    """One key of one step, for all envs and agents. A mask is told of its `action`'s padding."""

    def __init__(self, key: str, spec: Spec, action: Spec | None = None) -> None:
        self.key = key
        self.spec = spec
        self.is_mask = is_action_mask(key)
        self.is_given = not is_padding_mask(key, spec)
        self._shape, self._has_choices = spec.feature_shape, bool(spec.choices)
        self._dtype, self._is_float = np.dtype(spec.dtype), is_float(spec.dtype)
        self._is_strict = spec.kind == "continuous" and is_observation(key)
        self._offsets = np.cumsum([0, *spec.classes[:-1]])
        self._low, self._high = _limits(spec)
        self.blank = np.broadcast_to(self._blank(), spec.shape).copy()
        """What stands for absent agents: zeros, or the nearest value that the spec allows."""
        if self.is_mask and action and action.agent_sizes:
            self.blank[...] = np.reshape(exists(action), spec.shape[-1 - len(self._shape) :])

    def checked(self, value: Any, lead: tuple[int, ...] = ()) -> Array:
        """One agent's value, after the sizes in `lead`. What is left to the copy loses nothing."""
        shape = lead + self._shape
        if type(value) is np.ndarray and value.shape == shape and value.dtype == self._dtype:
            return value
        array = as_array(flat_mask(value) if self.is_mask else value)
        if self.is_mask and _is_in_parts(value) and array.size == prod(shape):
            array = array.reshape(shape)
        must_be_exact = self._is_strict and hasattr(value, "dtype")
        if array.shape != shape or (must_be_exact and declarable(array.dtype.name) != self._dtype):
            raise WrongValueError(f"{list(array.shape)} {array.dtype}", array)
        if not self._is_float:
            with np.errstate(invalid="ignore"):
                if (changed := array.astype(self._dtype) != array).any():
                    raise WrongValueError(f"the value {array[changed].flat[0]}")
        return array

    def outside(self, values: Array) -> tuple[Array, str] | None:
        """Where the spec does not contain the values, if anywhere, and what the first is."""
        spec = self.spec
        wrong = ~np.isfinite(values) if self._is_float else np.False_
        if self._low is not None:
            wrong = wrong | (values < self._low)
        if self._high is not None:
            wrong = wrong | (values > self._high)
        if spec.kind != "continuous" and self._is_float:
            wrong = wrong | (values != np.floor(values))
        if np.count_nonzero(wrong):
            return np.asarray(wrong), f"the value {values[wrong][0]}"
        if spec.kind in ("one_hot", "multi_one_hot"):
            ones = np.add.reduceat(values, self._offsets, axis=-1, dtype=np.int64)
            if (ones != 1).any():
                return ones != 1, f"a row with {ones[ones != 1][0]} ones"
        return None

    def refuse_unsendable(self, actions: Array) -> None:
        """Raises a Fault if a choice among these actions is not one of the spec's."""
        if self._has_choices and (outside := self.outside(actions)):
            message = f"the env is sent {outside[1]} as `{self.key}`, which rules that out"
            raise Fault(TRACE_DIFFERS(message, "transforms"))

    def fault(self, error: WrongValueError, place: str, lead: tuple[int, ...], fix: str) -> Fault:
        """Returns the Fault for what an env has returned. `lead` are the sizes before one value."""
        key, spec = self.key, self.spec.over()
        if str(error).endswith(("nan", "inf")):
            return Fault(NOT_FINITE(f"`{key}` holds {error} {place}", "env"))
        declared = f"{spec} {spec.dtype}" if error.array is not None else as_yaml(spec)
        declared += f" in each of {lead[0]} envs" if lead else ""
        declared += f", for each of {lead[1]} agents" if lead[1:] else ""
        if error.array is not None and error.array.shape == (*lead, *spec.shape):
            dtype = declarable(error.array.dtype.name)
            fix = f"declare `dtype: {dtype}`, and add a `cast` transform"
        message = f"`{key}` is declared as {declared}, but the env returned {error} {place}"
        return Fault(ENV_DIFFERS(message, f"specs.{key}", sizes=spec.sizes, help=fix))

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
        raise WrongValueError(_named(value))
    return array


def single_numbers(value: Any, shape: tuple[int, ...]) -> Array:
    """Returns one number for each place in `shape`. TorchRL's trailing axis of 1 may come too."""
    array = as_array(value)
    if array.shape not in (shape, (*shape, 1)):
        raise WrongValueError(f"{list(array.shape)} {array.dtype}")
    return array.reshape(shape)


def fingerprint(value: Any) -> Any:
    """Returns a nested value in a form that `==` compares, and that later writes leave as it is."""
    if isinstance(value, MAPPINGS):
        return {name: fingerprint(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [fingerprint(item) for item in value]
    if isinstance(value, int):  # a generator's state may be too large for an array
        return value
    array = np.asarray(value)
    return array.tobytes() if array.dtype.kind != "O" else type(value)


def flat_mask(mask: Any) -> Any:
    """Joins a mask that has an array for each choice, as Gymnasium's `MultiDiscrete` takes it."""
    if not _is_in_parts(mask):
        return mask
    return np.concatenate([as_array(flat_mask(part)).ravel() for part in mask])


def _is_in_parts(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and any(not np.isscalar(part) for part in mask)


def pick(value: Any, path: tuple[str, ...]) -> Any:
    """The leaf of a nested observation."""
    for depth, name in enumerate(path):
        if isinstance(value, tuple) and name.isdecimal() and int(name) < len(value):
            value = value[int(name)]
        elif isinstance(value, MAPPINGS) and name in value:
            value = value[name]
        else:
            raise WrongValueError(f"{_named(value)}, with no `{name}`" if depth else "none")
    return value


def _named(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a mapping of {list(value)}"
    if isinstance(value, np.ndarray):
        return f"{list(value.shape)} {value.dtype}"
    return "none" if value is None else f"a {type(value).__name__} that is no array of numbers"


def _limits(spec: Spec) -> tuple[Any, Any]:
    if spec.is_index:
        classes = np.asarray(spec.classes if spec.kind == "multi_categorical" else spec.classes[0])
        return spec.start, spec.start + classes - 1
    if spec.kind != "continuous":
        return 0, 1
    # A bound is rounded as the values are: float32(0.1) is more than 0.1.
    dtype = spec.dtype if is_float(spec.dtype) else None
    if spec.dtype == "uint8" and (spec.low or 0, spec.high or 255) == (0, 255):
        return None, None  # no byte is outside, and pictures are large
    low, high = (None if b is None else np.asarray(b, dtype) for b in (spec.low, spec.high))
    return low, high
