"""A Spec describes one tensor by its named axes. The checker predicts every shape from specs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf, prod
from typing import Annotated, Final, Literal, Self

from pydantic import Field

from shapewright.diagnostics import Size
from shapewright.shapes.dtypes import DTYPES, DType

Kind = Literal[
    "continuous", "categorical", "multi_categorical", "one_hot", "multi_one_hot", "binary"
]
Bound = float | tuple[float, ...] | None
"""A lower or upper bound: one for all elements, one per entry of the last axis, or None."""

ENV: Final = "env"
TIME: Final = "time"
AGENT: Final = "agent"
BATCH: Final = "batch"
"""The name of the axis along the rows of a sample from the buffer."""

BATCH_AXES: Final = (ENV, TIME, AGENT, BATCH)
"""The axes that the pipeline adds. No spec declares them, and no transform may change them."""


@dataclass(frozen=True)
class Axis:
    """One axis of a tensor. Its role follows from its name, and is never guessed from its size."""

    name: str
    size: int
    source: Annotated[str | None, Field(exclude=True)] = field(default=None, compare=False)
    """The config key that set the size."""

    def __str__(self) -> str:
        return f"{self.name}={self.size}"


SCALAR: Final = Axis("scalar", 1)
"""The trailing axis that TorchRL gives to rewards, values and done flags."""


def describe(axes: Iterable[Axis]) -> str:
    """Formats axes as `[env=16, agent=1]`."""
    return f"[{', '.join(map(str, axes))}]"


def unnamed(sizes: Iterable[int]) -> tuple[Axis, ...]:
    """Returns axes called `dim0`, `dim1` and so on, for a shape without names."""
    return tuple(Axis(f"dim{place}", int(size)) for place, size in enumerate(sizes))


def paired_bounds(low: Bound, high: Bound) -> list[tuple[float, float]]:
    """Returns `(low, high)` per entry of the last axis, or one pair for scalars. None is ±inf."""
    count = max((len(bound) for bound in (low, high) if isinstance(bound, tuple)), default=1)
    lows, highs = (
        bound if isinstance(bound, tuple) else (unset if bound is None else bound,) * count
        for bound, unset in ((low, -inf), (high, inf))
    )
    return list(zip(lows, highs, strict=True))


def compact_bound(values: Sequence[float]) -> Bound:
    """Returns per-entry bounds as a tuple, as one number if all are equal, or None if infinite."""
    if len(set(values)) > 1:
        return tuple(values)
    return None if abs(values[0]) == inf else values[0]


@dataclass(frozen=True)
class Spec:
    """Describes a tensor: its kind, its dtype, its bounds, and its batch and feature axes."""

    kind: Kind
    dtype: DType
    features: tuple[Axis, ...] = ()
    """The axes of one agent's value at one step."""
    batch: tuple[Axis, ...] = ()
    """The leading axes, such as `env`, `time` and `agent`."""
    classes: tuple[int, ...] = ()
    """The class counts of a discrete spec: `(n,)` for `Discrete(n)`, `nvec` for `MultiDiscrete`."""
    start: int = 0
    """The value of a `categorical`'s first class."""
    low: Bound = None
    high: Bound = None
    byte_scale: int | None = None
    """If set, the values are uint8s divided by this number (say 255), and are stored as uint8."""
    agent_sizes: tuple[int, ...] = ()
    """For a padded spec, each agent's real size of the last axis, or its real number of classes."""

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.batch + self.features

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.features)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.features)

    @property
    def bytes(self) -> int:
        return prod(self.shape) * DTYPES[self.dtype].bytes

    @property
    def is_index(self) -> bool:
        """Whether the values are class indices, which mean nothing as numbers."""
        return self.kind in ("categorical", "multi_categorical")

    @property
    def choices(self) -> tuple[int, ...]:
        """The class count of each discrete choice in one value: `(3, 3)` for two 3-way indices."""
        if not self.classes:
            return ()
        shape = self.feature_shape
        return self.classes * prod(shape if self.kind == "categorical" else shape[:-1])

    @property
    def width(self) -> int:
        """How many numbers one value gives a network: its elements, with indices made one-hot."""
        return sum(self.choices) if self.is_index else prod(self.feature_shape)

    @property
    def sizes(self) -> list[Size]:
        """For error notes: each axis sized by a config key, as text like `agent=1` and that key."""
        return [Size(str(axis), axis.source) for axis in self.axes if axis.source]

    def dim(self, name: str) -> int:
        """Returns a named axis's position as a negative index: -1 for the last axis."""
        return self.names.index(name) - len(self.axes)

    def size(self, name: str) -> int:
        return self.shape[self.dim(name)]

    def resized(self, **sizes: int) -> Self:
        """Returns the spec with new sizes for the named feature axes."""
        axes = [Axis(a.name, sizes[a.name]) if a.name in sizes else a for a in self.features]
        return replace(self, features=tuple(axes))

    def over(self, *batch: Axis) -> Self:
        """Returns the spec with the given batch axes in place of its current batch axes."""
        return replace(self, batch=batch)

    def stored(self) -> Self:
        """Returns the spec as a buffer stores it: uint8 with a `byte_scale`, or else unchanged."""
        if self.byte_scale is None:
            return self
        return replace(self, dtype="uint8", low=0, high=255, byte_scale=None)

    def __str__(self) -> str:
        return describe(self.axes)

    @classmethod
    def number(cls, *batch: Axis) -> Self:
        """Returns the spec of a float32 `[*batch, 1]` tensor: a reward, a value or an advantage."""
        return cls("continuous", "float32", (SCALAR,), batch)

    @classmethod
    def flag(cls, *batch: Axis) -> Self:
        """Returns the spec of a bool `[*batch, 1]` tensor, such as a done flag."""
        return cls("binary", "bool", (SCALAR,), batch)


Specs = Mapping[str, Spec]
"""Specs by dotted key."""
