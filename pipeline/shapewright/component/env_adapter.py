"""An env is a YAML file. Python is needed once per env library, and this is its interface."""

from abc import abstractmethod
from typing import Any, ClassVar

from shapewright.component.base import Component
from shapewright.component.frozen import Frozen
from shapewright.component.recipe import Recipe


class EnvSource(Frozen):
    """How to make one env: from the library's registry, or by calling the user's code."""

    id: str | None
    target: str | None
    args: dict[str, Any]
    beside: str | None
    """The experiment file's folder, where `target` is looked for too."""
    envs: int = 1
    """How many are wanted in all, for a library that makes them as one batch."""
    turn_based: bool = False


class EnvAdapter(Component):
    """Chosen by `env.library`."""

    single_agent: ClassVar[bool] = False
    """Whether the library's envs have exactly one agent and no global state."""

    has_registry: ClassVar[bool] = True
    """Whether the library can make an env from an id."""

    has_turns: ClassVar[bool] = False
    """Whether the library has turn-based envs."""

    @abstractmethod
    def recipe(self) -> Recipe:
        """Builds one `shapewright.runtime.Simulator`. The runtime adds `source`."""
