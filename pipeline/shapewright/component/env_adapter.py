"""The interface of an env adapter: the Python that is needed once for each env library."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal

from pydantic import Field

from shapewright.component.base import Component, Count, Options
from shapewright.component.frozen import Frozen
from shapewright.component.recipe import Recipe
from shapewright.component.target import Call


class Habits(Options):
    """The options of the `env` section that say what an env's habits mean."""

    respawn: bool | None = None
    """Whether an agent that is done, but stays in `agents`, plays on. Unset, that stops the run."""
    autoreset: bool | None = None
    """Whether a last step returns the next episode's observation. Unset: if it calls `reset`."""
    reseed: bool | None = None
    """Whether every reset gets a seed. Unset: if the env would otherwise seed itself at random.
    `false` also leaves alone the generators of an env that ignores its seed."""
    rewards_from: Literal["last", "rewards"] | None = None
    """Where a turn-based env pays. Unset: in `last()`, unless that never pays."""
    observe_waiting: bool = True
    """Whether a turn-based env is also asked what the agents see that are not on turn."""
    time_limit: Count | Literal["auto"] | None = "auto"
    """The step at which a Gymnasium env's termination is a truncation. `auto` reads the limit of
    an env of several agents from an attribute such as `max_steps`. `null` changes no flag."""
    ignore: tuple[Literal["action_masks", "running_statistics", "reset_mask"], ...] = ()
    """Habits that are not to stop a run: a mask method, a wrapper that keeps statistics, or an
    array env that seems to restart more envs than a reset has chosen."""

    @property
    def stated_time_limit(self) -> int | None:
        return None if self.time_limit == "auto" else self.time_limit

    def changed(self) -> list[str]:
        """Returns the names of the options that are set to something other than their default."""
        changed = self.model_dump(exclude_defaults=True, exclude_none=True)
        return [name for name in changed if name in Habits.model_fields]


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
    habits: Habits = Field(default_factory=Habits)
    action_bounds: Literal["auto", "declared"] = "declared"
    """`env.action_bounds`. The default is what a Plan from before that option means."""
    plain_mask_leaves: tuple[str, ...] = ()
    """Globs of the agents whose observation is declared with a leaf called `action_mask`."""
    wrappers: tuple[Call, ...] = ()
    """Innermost first. `make_env` applies them."""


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

    gives_arrays: ClassVar[bool] = False
    """Whether its recipe builds one `ArrayEnv` for all envs, which has no spaces and no names."""

    takes_wrappers: ClassVar[bool] = False
    """Whether it applies `env.wrappers`, as it does if `make_env` gives it the env."""

    habits: ClassVar[tuple[str, ...]] = ("respawn",)
    """The options of `Habits` that it honours. The core honours `respawn` for every library."""

    @classmethod
    def has_one_agent(cls, id: str | None) -> bool:
        """Whether the env is known to have one agent, and no global state."""
        return cls.single_agent

    @property
    def drawing(self) -> dict[str, Any]:
        """The arguments that make one of its envs ready for `Simulator.picture`."""
        return {}

    def twin(self, source: EnvSource) -> Recipe | str | None:
        """Returns the recipe of the env's compiled twin if it has one, or what that lacks.

        It builds an `ArrayEnv`. The runtime adds `source`, and `groups`: their agents' names.
        """
        return None

    @abstractmethod
    def recipe(self) -> Recipe:
        """Builds one `shapewright.simulation.Simulator`. The runtime adds `source`."""
