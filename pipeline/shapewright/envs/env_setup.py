"""The settings from which every kind of vector env is built."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

from shapewright.component.env_adapter import Habits
from shapewright.diagnostics.record import Warn
from shapewright.shapes import Specs

Names = Mapping[str, Sequence[str]]
"""The names of each group's agents, or globs that match them."""
STARTUP_SECONDS = 120.0


def no_op(*args: object) -> None:
    """Does nothing. Unlike a lambda, it can be pickled for a worker."""


@dataclass(frozen=True)
class EnvSetup:
    """How to build a batch of envs, what they must return, and where to report their problems."""

    make: Callable[[], Any]
    """Builds a `Simulator` or an `ArrayEnv`."""
    specs: Specs
    """The specs of the Plan's `env` stage, plus `next.GROUP.info.NAME` for `env.metrics`."""
    patterns: Names = field(default_factory=dict)
    mismatch: Callable[[str, Sequence[int] | None, str | None], object] = no_op
    """A hook that logs the key, shape and dtype of a value that differs from its spec."""
    warn: Warn = no_op
    habits: Habits = field(default_factory=lambda: Habits(reseed=False))
    timeout: float = inf
    """The seconds that a step or a reset may take."""
    seed: int | None = None
    """Seeds a separate state of the global random generators for each env. None shares one."""
    first_env: int = 0
    """The index of this batch's first env in the whole batch, of which a worker has only a part."""
    has_peers: bool = False
    """Whether other processes of the run have copies of the env too."""

    @property
    def envs(self) -> int:
        return self.specs["next.done"].shape[0]

    @property
    def startup_timeout(self) -> float:
        """The seconds allowed for building the envs, however short `timeout` is."""
        return max(self.timeout, STARTUP_SECONDS)
