"""The config schema of each kind of spec, and its conversion to a Spec."""

from abc import abstractmethod
from dataclasses import replace
from math import inf, isnan
from typing import Annotated

from pydantic import Field

from shapewright.checker.dims import Dims, ShapeItem, SizeText
from shapewright.component import Options
from shapewright.diagnostics import Code, Fault
from shapewright.shapes import Axis, DType, Spec, is_float
from shapewright.shapes.dtypes import holds
from shapewright.shapes.spec import compact_bound, paired_bounds

INCONSISTENT = Code(
    "S207",
    "a spec contradicts itself",
    "`low` must not exceed `high`. A list of bounds needs one value per element of the last axis. "
    "An index must fit in its `dtype`.",
)

_Limit = Annotated[float, Field(allow_inf_nan=True)]
_Sizes = Annotated[tuple[SizeText, ...], Field(min_length=1)]


class Declared(Options):
    """A spec as written in a config. Each `kind` is a subclass."""

    @abstractmethod
    def spec(self, dims: Dims, key: str) -> Spec:
        """Builds the Spec. Errors are reported under the config key `key`."""


class _Paddable(Declared):
    agent_sizes: _Sizes | None = None
    """Each agent's real length of the last axis, or number of classes. The rest is padding."""

    def padded(self, spec: Spec, dims: Dims, key: str) -> Spec:
        return replace(spec, agent_sizes=_sizes(self.agent_sizes or (), dims, f"{key}.agent_sizes"))


class Continuous(_Paddable):
    """An array of numbers with optional bounds, like Gymnasium's `Box`."""

    shape: tuple[ShapeItem, ...]
    """The axes. Each is a name from `dims`, an integer, or `{name: size}`."""
    dtype: DType = "float32"
    """The element type."""
    low: _Limit | tuple[_Limit, ...] | None = None
    """The lower bound: one number, or one per element of the last axis."""
    high: _Limit | tuple[_Limit, ...] | None = None
    """The upper bound: one number, or one per element of the last axis."""

    def spec(self, dims: Dims, key: str) -> Spec:
        features = dims.shape(self.shape, f"{key}.shape")
        last = features[-1].size if features else 1
        for name, bound in (("low", self.low), ("high", self.high)):
            if isinstance(bound, tuple) and (len(bound) != last or not features):
                message = f"`{name}` has {len(bound)} values, but the last axis has {last}"
                raise Fault(INCONSISTENT(message, f".{name}", ".shape"))
        lows, highs = zip(*paired_bounds(self.low, self.high), strict=True)
        for low, high in zip(lows, highs, strict=True):
            if isnan(low) or isnan(high) or low > high or low == inf or high == -inf:
                message = f"no value lies between `low` {low:g} and `high` {high:g}"
                raise Fault(INCONSISTENT(message, ".low", ".high"))
        finite = [bound for bound in (*lows, *highs) if abs(bound) != inf]
        if finite and not is_float(self.dtype) and not holds(self.dtype, min(finite), max(finite)):
            message = f"{self.dtype} cannot hold these bounds"
            raise Fault(INCONSISTENT(message, ".dtype", ".low", ".high"))
        lower, upper = compact_bound(lows), compact_bound(highs)
        spec = Spec("continuous", self.dtype, features, low=lower, high=upper)
        return self.padded(spec, dims, key)


class Categorical(_Paddable):
    """The index of one of `n` classes, like Gymnasium's `Discrete`."""

    n: SizeText
    """The number of classes."""
    start: Annotated[int, Field(ge=-(2**31), le=2**31)] = 0
    """The index of the first class."""
    shape: tuple[ShapeItem, ...] = ()
    """The axes, if the value is an array of indices. By default it is a single index."""
    dtype: DType = "int64"
    """The element type."""

    def spec(self, dims: Dims, key: str) -> Spec:
        classes = (dims.size(self.n, f"{key}.n"),)
        features = dims.shape(self.shape, f"{key}.shape")
        spec = Spec("categorical", self.dtype, features, (), classes, self.start)
        return self.padded(_check_dtype(spec, ".n"), dims, key)


class MultiCategorical(Declared):
    """Several indices, each with its own number of classes, like Gymnasium's `MultiDiscrete`."""

    nvec: _Sizes
    """The number of classes of each index."""
    dtype: DType = "int64"
    """The element type."""

    def spec(self, dims: Dims, key: str) -> Spec:
        classes = _sizes(self.nvec, dims, f"{key}.nvec")
        features = (Axis("choice", len(classes), f"{key}.nvec"),)
        return _check_dtype(Spec("multi_categorical", self.dtype, features, (), classes), ".nvec")


class OneHot(Declared):
    """Zeros with a single 1 along the last axis."""

    shape: Annotated[tuple[ShapeItem, ...], Field(min_length=1)]
    """The shape, whose last axis holds the classes."""
    dtype: DType = "bool"
    """The element type."""

    def spec(self, dims: Dims, key: str) -> Spec:
        features = dims.shape(self.shape, f"{key}.shape")
        return Spec("one_hot", self.dtype, features, classes=(features[-1].size,))


class MultiOneHot(Declared):
    """Several one-hot vectors, concatenated."""

    nvec: _Sizes
    """The length of each one-hot vector."""
    dtype: DType = "bool"
    """The element type."""

    def spec(self, dims: Dims, key: str) -> Spec:
        classes = _sizes(self.nvec, dims, f"{key}.nvec")
        features = (Axis("class", sum(classes), f"{key}.nvec"),)
        return Spec("multi_one_hot", self.dtype, features, classes=classes)


class Binary(Declared):
    """An array of zeros and ones, like Gymnasium's `MultiBinary` or an action mask."""

    shape: tuple[ShapeItem, ...]
    """The axes. Each is a name from `dims`, an integer, or `{name: size}`."""
    dtype: DType = "int8"
    """The element type."""

    def spec(self, dims: Dims, key: str) -> Spec:
        return Spec("binary", self.dtype, dims.shape(self.shape, f"{key}.shape"))


KINDS: dict[str, type[Declared]] = {
    "continuous": Continuous,
    "categorical": Categorical,
    "multi_categorical": MultiCategorical,
    "one_hot": OneHot,
    "multi_one_hot": MultiOneHot,
    "binary": Binary,
}


def _sizes(texts: tuple[SizeText, ...], dims: Dims, key: str) -> tuple[int, ...]:
    return tuple(dims.size(text, f"{key}.{index}") for index, text in enumerate(texts))


def _check_dtype(spec: Spec, option: str) -> Spec:
    lowest, highest = spec.start, spec.start + max(spec.classes) - 1
    if not holds(spec.dtype, lowest, highest):
        message = f"{spec.dtype} cannot hold every index from {lowest} to {highest}"
        raise Fault(INCONSISTENT(message, ".dtype", option, help="use `dtype: int64`"))
    return spec
