"""The interface of an env adapter: the Python that is needed once for each env library."""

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
    folders: tuple[str, ...] = ()
    """Where `target` is looked for too: beside the experiment file."""
    envs: int = 1
    """How many are wanted in all, for a library that makes them as one batch."""
    turn_based: bool = False
    device: str = "cpu"


class EnvAdapter(Component):
    """The adapter of one env library, chosen by `env.library`."""

    single_agent: ClassVar[bool] = False
    """Whether the library's envs have exactly one agent and no global state."""

    has_registry: ClassVar[bool] = True
    """Whether the library can make an env from an id."""

    has_turns: ClassVar[bool] = False
    """Whether the library has turn-based envs."""

    is_plain: ClassVar[bool] = False
    """Whether its envs are single Python objects, so that workers can share them out."""

    follows_device: ClassVar[bool] = False
    """Whether it builds one `DeviceSimulator` for all envs, on the source's `device`."""

    lends: ClassVar[bool] = False
    """Whether its simulators are `ExternalEnvSimulator`s."""

    @property
    def drawing(self) -> dict[str, Any]:
        """The arguments that make one of its envs ready for `Simulator.picture`."""
        return {}

    @abstractmethod
    def recipe(self) -> Recipe:
        """Builds one `shapewright.simulation.Simulator`. The runtime adds `source`."""
