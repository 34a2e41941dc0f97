"""Converts a dataset column to its spec's shape and dtype, where that is lossless."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from shapewright.envs.values import Array, Column, WrongValueError, as_array
from shapewright.shapes import TIME, Axis, Kind, Spec, is_float
from shapewright.shapes.dtypes import declarable
from shapewright.shapes.spec import unnamed


class Converter:
    """Converts the values of one key, or raises a WrongValueError that describes the bad value."""

    def __init__(self, key: str, spec: Spec) -> None:
        self.spec = spec
        self._column = Column(key, spec)
        sizes = self._sizes = np.array(spec.choices, np.int64)
        self._offsets = np.cumsum(sizes) - sizes
        shape = spec.feature_shape
        self._plain_shapes = self._one_hot_shapes = _equivalent_shapes(shape)
        if spec.is_index:
            one_hot = (*shape, *spec.classes) if spec.kind == "categorical" else (spec.width,)
            self._one_hot_shapes = _equivalent_shapes(one_hot)
        elif spec.choices:
            indices = shape[:-1] if spec.kind == "one_hot" else (len(sizes),)
            self._plain_shapes = _equivalent_shapes(indices)

    def __call__(self, values: Any) -> tuple[Array, Kind]:
        """Returns a column converted to its spec, and the file's encoding, such as "one_hot"."""
        array = to_array(values)
        shape, flat = array.shape[1:], array.reshape(len(array), -1)
        if shape not in self._plain_shapes | self._one_hot_shapes:
            raise WrongValueError(f"the shape {list(shape)}")
        if array.dtype.kind == "f" and not (is_finite := np.isfinite(array)).all():
            raise WrongValueError(f"the value {array[~is_finite][0]}")
        if not self.spec.choices:
            return self._cast(flat), self.spec.kind
        # A shape fits both forms only if each choice has one class. Then all ones are a one-hot.
        is_multi, fits_indices = self.spec.kind.startswith("multi_"), shape in self._plain_shapes
        if shape in self._one_hot_shapes and (not fits_indices or (flat == 1).all()):
            return self._from_one_hot(flat), "multi_one_hot" if is_multi else "one_hot"
        return self._from_indices(flat), "multi_categorical" if is_multi else "categorical"

    def _from_one_hot(self, flat: Array) -> Array:
        if (wrong := (flat != 0) & (flat != 1)).any():
            raise WrongValueError(f"the value {flat[wrong][0]} in a one-hot")
        ones = np.add.reduceat(flat != 0, self._offsets, axis=1, dtype=np.int64)
        if (ones != 1).any():
            raise WrongValueError(f"a one-hot with {ones[ones != 1][0]} ones")
        return self._encode(flat.nonzero()[1].reshape(len(flat), -1) - self._offsets)

    def _from_indices(self, flat: Array) -> Array:
        indices = flat.astype(np.float64) - self.spec.start
        if (wrong := (indices < 0) | (indices >= self._sizes) | (indices % 1 != 0)).any():
            raise WrongValueError(f"the index {flat[wrong][0]}")
        return self._encode(indices.astype(np.int64))

    def _encode(self, indices: Array) -> Array:
        if self.spec.is_index:
            return self._cast(indices + self.spec.start)
        one_hot = np.zeros((len(indices), self.spec.width), bool)
        np.put_along_axis(one_hot, indices + self._offsets, True, 1)
        return self._cast(one_hot)

    def _cast(self, flat: Array) -> Array:
        with np.errstate(all="ignore"):
            result = flat.astype(self.spec.dtype)
        # Text formats have no dtypes, so rounding a float to the declared dtype is allowed.
        lost = ~np.isfinite(result) if is_float(self.spec.dtype) else result != flat
        if lost.any():
            raise WrongValueError(f"the value {flat[lost][0]}")
        result = result.reshape(len(flat), *self.spec.feature_shape)
        if outside := self._column.outside(result):
            raise outside
        return result


def to_array(values: Any) -> Array:
    """Stacks a column's rows into a numeric array, or raises an error that shows the first row."""
    try:
        return as_array(values)
    except WrongValueError:
        first = values[0]
        if isinstance(first, Mapping):
            raise WrongValueError(f"a mapping of {list(first)}") from None
        text = repr(first) if len(repr(first)) <= 40 else f"{repr(first)[:37]}..."
        raise WrongValueError(f"{'null' if first is None else text}, not numbers") from None


def first_row(values: Any, declared: Spec | None, kind: Kind) -> tuple[Array, Spec]:
    """Returns a dataset column's first row, unconverted, as `[time=1, ...]`, and its spec."""
    row = to_array(values)[:1]
    spec = Spec(kind, declarable(row.dtype.name), unnamed(row.shape[1:]), (Axis(TIME, 1),))
    if declared:
        features = declared.features if declared.feature_shape == row.shape[1:] else spec.features
        spec = replace(spec, features=features, classes=declared.classes, start=declared.start)
    return row.astype(spec.dtype), spec


def _equivalent_shapes(shape: tuple[int, ...]) -> set[tuple[int, ...]]:
    """Returns the shapes accepted for `shape`: itself, flat, or with a last 1 added or dropped."""
    return {shape, (prod(shape),), (*shape, 1), shape[:-1] if shape[-1:] == (1,) else shape}
