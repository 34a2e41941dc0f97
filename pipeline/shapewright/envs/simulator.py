"""What an env adapter provides: one env, in terms that every library can meet."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import repeat
from types import MappingProxyType
from typing import Any, NamedTuple

from numpy.typing import NDArray

from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.record import Warn, ignore
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.envs.values import MAPPINGS
from shapewright.shapes import Specs

_NOTHING: Mapping[str, Any] = MappingProxyType({})


class TimeStep(NamedTuple):
    """What a reset or a step gives, by agent name. Values are as the env returned them."""

    seen: Mapping[str, Mapping[str, Any]]
    """Each agent's `observation` and any `action_mask`. Only those that are to act need them."""
    playing: Collection[str]
    """The agents that are in the episode. With none, it is over."""
    rewards: Mapping[str, Any] = _NOTHING
    terminated: Mapping[str, Any] = _NOTHING
    truncated: Mapping[str, Any] = _NOTHING
    acting: Collection[str] | None = None
    """In a turn-based env, whose turn it is."""
    infos: Mapping[str, Any] = _NOTHING
    """Each agent's `info` after a step, for `env.metrics`. Any other key holds for all agents."""


class NativeSpace(NamedTuple):
    """One of the env's own spaces, with what a Spec leaves out. Export builds this into a file."""

    start: NDArray[Any]
    """What the env adds to a value as declared. It has the shape and the dtype of the space."""
    bounds: tuple[NDArray[Any], NDArray[Any]] | None
    read: Callable[[NDArray[Any]], NDArray[Any]]
    """Converts an observation in this space to its declared form."""


class Simulator(ABC):
    """One env of any library.

    It converts nothing that the env returns: BatchedEnv checks that before it copies it.
    """

    noticed: frozenset[str] = frozenset()
    """The habits that it has met and honoured, which `probe` tells of."""

    likely_time_limit: int | None = None
    """The step at which it seems to flag a time limit as a termination."""

    has_own_generator = False
    """Whether it is known not to draw from the global ones. That saves swapping them."""

    is_seeded_when_made = False
    """Whether the env's constructor takes a seed, so that `reset` may well ignore its own."""

    lists_only_living = False
    """Whether an agent that is done, and still `playing`, is known to have begun a new life."""

    warn: Warn = staticmethod(ignore)
    """Tells the user of a habit. The vector env sets it."""

    @property
    @abstractmethod
    def agents(self) -> Sequence[str]:
        """Every agent that can ever play. This is their order along the agent axis."""

    @abstractmethod
    def spaces(self, agent: str) -> Specs:
        """What the env says of `observation` or its leaves, `action`, and any `action_mask`."""

    @abstractmethod
    def reset(self, seed: int | None) -> TimeStep:
        """Only an env's first reset has a seed, unless it `needs_every_seed`."""

    @abstractmethod
    def step(self, actions: Mapping[str, NDArray[Any]]) -> TimeStep:
        """Each acting agent's action comes in the form that `spaces` gave for it."""

    def native_spaces(self, agent: str) -> Mapping[str, NativeSpace]:
        """Those of `spaces` that the env itself may have in another form."""
        return {}

    def review(self) -> Iterable[Diagnostic]:
        """Returns what is wrong with how the env is put together. An error stops a run."""
        return ()

    def generators(self) -> list[Any]:
        """The env's own random generators. They are seeded in case `reset` ignores its seed."""
        return []

    def needs_every_seed(self) -> bool:
        """Whether a reset with no seed draws one at random. It is asked of a spare env."""
        return False

    def state(self) -> Any:
        """The global state, or None. It is asked for only if the config declares one."""
        return None

    def picture(self) -> Any:
        """What the env looks like now, as `[height, width, RGB]`."""
        raise NotImplementedError("its adapter draws no pictures")

    @abstractmethod
    def close(self) -> None: ...

    @staticmethod
    def unpacked(result: Any, method: str, count: int, *, by_agent: bool = False) -> Sequence[Any]:
        """Refuses what an env of an older or another API returns from `reset` or `step`."""
        if isinstance(result, (tuple, list)) and len(result) == count:
            if not by_agent or all(map(isinstance, result, repeat(MAPPINGS))):
                return result
            found = f"({', '.join(type(part).__name__ for part in result)})"
        else:
            found = f"{len(result)} values" if isinstance(result, tuple) else type(result).__name__
        wanted = f"{count} {'mappings by agent' if by_agent else 'values'}"
        fix = "`reset` gives `(observation, info)`; `step` has `terminated` and `truncated` apart"
        raise Fault(ENV_DIFFERS(f"`{method}` returned {found}, not {wanted}", "env", help=fix))


class ExternalEnvSimulator(Simulator):
    """A simulator whose recipe also takes an `env` that the user has made, and steps."""

    @abstractmethod
    def shown(self, observations: Any, infos: Any) -> TimeStep:
        """Who plays and what they see, from what the env has returned."""

    @abstractmethod
    def sent(self, actions: Mapping[str, NDArray[Any]]) -> Any:
        """The argument for the env's `step`."""


class BatchSimulator(Simulator):
    """A simulator of several envs at once. Every value and action has them as its first axis.

    All agents are sent an action. `playing` may map each agent to a flag for each env.
    """

    envs: int

    @abstractmethod
    def reset_some(self, chosen: NDArray[Any]) -> TimeStep:
        """Resets the envs whose flag is set."""


class DeviceSimulator(BatchSimulator):
    """A batch that can live on a GPU. Its agents all play until their episode ends for all."""

    @abstractmethod
    def step_tensors(self, actions: Mapping[str, Any]) -> TimeStep:
        """As `step`, with tensors on its device in place of arrays."""
