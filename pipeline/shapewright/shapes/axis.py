"""Named axes. The role of an axis is never guessed from its size."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Final

from pydantic import Field

ENV: Final = "env"
TIME: Final = "time"
AGENT: Final = "agent"
BATCH: Final = "batch"
"""The axis along the rows of a sample from the buffer."""

BATCH_AXES: Final = (ENV, TIME, AGENT, BATCH)
"""The axes that the pipeline adds. No spec declares them, and no transform may change them."""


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
    """Formats axes as `[env=16, agent=1]`."""
    return f"[{', '.join(map(str, axes))}]"


def unnamed(sizes: Iterable[int]) -> tuple[Axis, ...]:
    """Returns axes called `dim0`, `dim1` and so on, for a shape without names."""
    return tuple(Axis(f"dim{place}", int(size)) for place, size in enumerate(sizes))
