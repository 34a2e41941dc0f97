"""Turns a column's values into the declared form, where that is lossless and unambiguous."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from shapewright.envs.values import Array, Column, WrongValueError, as_array
from shapewright.shapes import TIME, Axis, Kind, Spec, is_float
from shapewright.shapes.axis import unnamed
from shapewright.shapes.dtypes import declarable


class Converter:
    """The conversion of one key's values. It raises a WrongValueError that says what it found."""

    def __init__(self, key: str, spec: Spec) -> None:
        self.spec = spec
        self._column = Column(key, spec)
        sizes = self._sizes = np.array(spec.choices, np.int64)
        self._offsets = np.cumsum(sizes) - sizes
        shape = spec.feature_shape
        self._forms: dict[bool, set[tuple[int, ...]]]
        """The shapes that a row may have, by whether it is one-hot."""
        if not spec.choices:
            self._forms = {False: _spellings(shape)}
        elif spec.is_index:
            hot = (*shape, *spec.classes) if spec.kind == "categorical" else (spec.width,)
            self._forms = {False: _spellings(shape), True: _spellings(hot)}
        else:
            indices = shape[:-1] if spec.kind == "one_hot" else (len(sizes),)
            self._forms = {True: _spellings(shape), False: _spellings(indices)}

    def __call__(self, values: Any) -> tuple[Array, Kind]:
        """The declared `[row, ...]` array, and the kind that the values were of."""
        array = numbers(values)
        readings = [is_hot for is_hot, shapes in self._forms.items() if array.shape[1:] in shapes]
        if not readings:
            raise WrongValueError(f"the shape {list(array.shape[1:])}")
        if array.dtype.kind == "f" and not (is_finite := np.isfinite(array)).all():
            raise WrongValueError(f"the value {array[~is_finite][0]}")
        flat = array.reshape(len(array), -1)
        if not self.spec.choices:
            return self._declared(flat), self.spec.kind
        # Both readings fit only where each choice has one class, and then they mean the same.
        is_hot = readings[0] if len(readings) == 1 else bool((flat == 1).all())
        indices = self._from_hot(flat) if is_hot else self._from_indices(flat)
        return self._declared(self._encoded(indices)), self._kind(is_hot=is_hot)

    def _from_hot(self, flat: Array) -> Array:
        if (wrong := (flat != 0) & (flat != 1)).any():
            raise WrongValueError(f"the value {flat[wrong][0]} in a one-hot")
        ones = np.add.reduceat(flat != 0, self._offsets, axis=1, dtype=np.int64)
        if (ones != 1).any():
            raise WrongValueError(f"a one-hot with {ones[ones != 1][0]} ones")
        indices: Array = flat.nonzero()[1].reshape(len(flat), -1) - self._offsets
        return indices

    def _from_indices(self, flat: Array) -> Array:
        indices = flat.astype(np.float64) - self.spec.start
        if (wrong := (indices < 0) | (indices >= self._sizes) | (indices % 1 != 0)).any():
            raise WrongValueError(f"the index {flat[wrong][0]}")
        return indices.astype(np.int64)

    def _encoded(self, indices: Array) -> Array:
        if self.spec.is_index:
            return indices + self.spec.start
        hot = np.zeros((len(indices), self.spec.width), bool)
        np.put_along_axis(hot, indices + self._offsets, True, 1)
        return hot

    def _declared(self, flat: Array) -> Array:
        with np.errstate(all="ignore"):
            result = flat.astype(self.spec.dtype)
        # Text has no dtypes, so a float may be rounded to the declared one.
        lost = ~np.isfinite(result) if is_float(self.spec.dtype) else result != flat
        if lost.any():
            raise WrongValueError(f"the value {flat[lost][0]}")
        result = result.reshape(len(flat), *self.spec.feature_shape)
        if outside := self._column.outside(result):
            raise WrongValueError(outside[1])
        return result

    def _kind(self, *, is_hot: bool) -> Kind:
        if self.spec.kind.startswith("multi_"):
            return "multi_one_hot" if is_hot else "multi_categorical"
        return "one_hot" if is_hot else "categorical"


def numbers(values: Any) -> Array:
    """`[row, ...]`. Of a single row that is no numbers, it says what that is."""
    try:
        return as_array(values)
    except WrongValueError:
        first = values[0]
        if isinstance(first, Mapping):
            raise WrongValueError(f"a mapping of {list(first)}") from None
        shown = repr(first) if len(repr(first)) <= 40 else f"{repr(first)[:37]}..."
        raise WrongValueError(f"{'null' if first is None else shown}, not numbers") from None


def first_row(values: Any) -> Array:
    """As the file has it, under a `time` axis of 1."""
    array = numbers(values)[:1]
    return array.astype(declarable(array.dtype.name))


def described(row: Array, declared: Spec | None, kind: Kind) -> Spec:
    """What `first_row` gave. Its axes keep their names if it has the declared shape."""
    dtype = declarable(row.dtype.name)
    found = Spec(kind, dtype, unnamed(row.shape[1:]), (Axis(TIME, 1),))
    if declared and declared.feature_shape == row.shape[1:]:
        found = replace(found, features=declared.features)
    return replace(found, classes=declared.classes, start=declared.start) if declared else found


def _spellings(shape: tuple[int, ...]) -> set[tuple[int, ...]]:
    """As it is, flattened, and with or without a last axis of size 1. Never rearranged."""
    return {shape, (prod(shape),), (*shape, 1), shape[:-1] if shape[-1:] == (1,) else shape}
