"""Named axes. The role of an axis is never guessed from its size."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Final

from pydantic import Field

ENV: Final = "env"
TIME: Final = "time"
AGENT: Final = "agent"
BATCH: Final = "batch"
"""The rows of one sample."""

BATCH_AXES: Final = (ENV, TIME, AGENT, BATCH)
"""The pipeline adds these. No spec declares them, and no transform may touch them."""


@dataclass(frozen=True)
class Axis:
    """One axis of a tensor: its name and its size."""

    name: str
    size: int
    source: Annotated[str | None, Field(exclude=True)] = field(default=None, compare=False)
    """The config key that set the size."""

    def __str__(self) -> str:
        return f"{self.name}={self.size}"


SCALAR: Final = Axis("scalar", 1)
"""The trailing axis that TorchRL gives to rewards, values and done flags."""


def describe(axes: Iterable[Axis]) -> str:
    """As in `[env=16, agent=1]`."""
    return f"[{', '.join(map(str, axes))}]"


def unnamed(sizes: Iterable[int]) -> tuple[Axis, ...]:
    """Axes for a shape that comes with no names."""
    return tuple(Axis(f"dim{place}", int(size)) for place, size in enumerate(sizes))
