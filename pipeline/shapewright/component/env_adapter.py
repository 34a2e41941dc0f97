"""The interface of an env adapter, which connects one env library to the pipeline."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal

from pydantic import Field

from shapewright.component.base import Component, Count, Options
from shapewright.component.frozen import Frozen
from shapewright.component.recipe import Recipe
from shapewright.component.target import Call


class Habits(Options):
    """The options of the `env` section that say how to read an env's non-standard behaviour."""

    respawn: bool | None = None
    """What an agent that is done but stays in `env.agents` does: `true` if it plays on, `false` if
    it is dead. If unset, such an agent stops the run."""
    autoreset: bool | None = None
    """Whether the env resets itself, so that an episode's last step returns the next episode's
    first observation. If unset, this is assumed when `step` calls `reset`."""
    reseed: bool | None = None
    """Whether every reset gets a seed. If unset, only for an env that would seed itself at random.
    `false` also stops the run from seeding the random generators of an env that ignores seeds."""
    rewards_from: Literal["last", "rewards"] | None = None
    """Whether a turn-based env's rewards are read from `last()` or `rewards`. Detected if unset."""
    observe_waiting: bool = True
    """Whether a turn-based env is also asked for the observations of the waiting agents."""
    time_limit: Count | Literal["auto"] | None = "auto"
    """The env's step limit: a Gymnasium env's termination at this step counts as a truncation.
    `auto` reads it from a multi-agent env's `max_steps` or the like. `null` turns this off."""
    ignore: tuple[Literal["action_masks", "running_statistics", "reset_mask"], ...] = ()
    """Habits that should not stop the run: an undeclared `action_masks()` method, a wrapper with
    running statistics, or a batched env that resets more envs than its reset mask selects."""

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
    """Extra folders to import `target` from, such as the folder of the experiment file."""
    envs: int = 1
    """The total number of envs, for a library that makes them as one batch."""
    turn_based: bool = False
    device: str = "cpu"
    habits: Habits = Field(default_factory=Habits)
    action_bounds: Literal["auto", "declared"] = "declared"
    """`auto` treats huge action bounds as unbounded, and uses each agent's own action space.
    `declared` uses the bounds in the config for every agent."""
    plain_mask_leaves: tuple[str, ...] = ()
    """Globs of the agents whose observation has an entry `action_mask` that is data, not a mask."""
    wrappers: tuple[Call, ...] = ()
    """The wrappers that `make_env` applies, innermost first."""


class EnvAdapter(Component):
    """The adapter of one env library, chosen by `env.library`."""

    single_agent: ClassVar[bool] = False
    """Whether the library's envs have exactly one agent and no global state."""

    has_registry: ClassVar[bool] = True
    """Whether the library can make an env from an id."""

    has_turns: ClassVar[bool] = False
    """Whether the library has turn-based envs."""

    is_plain: ClassVar[bool] = False
    """Whether each env is a separate Python object, so that worker processes can step them."""

    follows_device: ClassVar[bool] = False
    """Whether one `DeviceSimulator` steps all envs as torch tensors, on the run's device."""

    lends: ClassVar[bool] = False
    """Whether a trained policy can act in an env of this library that the user steps themselves."""

    gives_arrays: ClassVar[bool] = False
    """Whether one `ArrayEnv` steps all envs as numpy arrays, without spaces or agent names."""

    probed_last: ClassVar[bool] = False
    """Whether `probe` tries the other libraries first, because importing this one is costly."""

    takes_wrappers: ClassVar[bool] = False
    """Whether `env.wrappers` is supported. Set it if the simulator builds envs with `make_env`."""

    habits: ClassVar[tuple[str, ...]] = ("respawn",)
    """The names of the `Habits` options, such as `autoreset`, that apply to this library's envs."""

    drawing: ClassVar[dict[str, Any]] = {}
    """The extra env arguments that rendering needs."""

    @classmethod
    def has_one_agent(cls, id: str | None) -> bool:
        """Returns whether the env with this id is known to have one agent and no global state."""
        return cls.single_agent

    def twin(self, source: EnvSource) -> Recipe | str | None:
        """Returns the recipe of the env's compiled twin, or None if there is no twin.

        If the twin does not support an env argument, returns a string that names the argument. The
        recipe builds an `ArrayEnv`. The runtime adds `source`, and `groups` (agent names by group).
        """
        return None

    @abstractmethod
    def recipe(self) -> Recipe:
        """Returns a `Simulator`'s recipe. The runtime adds `source`: how to make the env."""
