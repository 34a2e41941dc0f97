"""The interface that an env adapter implements, whatever the env's library."""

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

_EMPTY: Mapping[str, Any] = MappingProxyType({})


class TimeStep(NamedTuple):
    """The result of a reset or a step by agent name, with values as the env returned them."""

    obs: Mapping[str, Mapping[str, Any]]
    """Each agent's `observation` and any `action_mask`. Required only for agents that act next."""
    playing: Collection[str]
    """The agents that are still in the episode. The episode is over when there are none."""
    rewards: Mapping[str, Any] = _EMPTY
    terminated: Mapping[str, Any] = _EMPTY
    truncated: Mapping[str, Any] = _EMPTY
    acting: Collection[str] | None = None
    """In a turn-based env, the agents whose turn it is."""
    infos: Mapping[str, Any] = _EMPTY
    """Each agent's `info` after a step, for `env.metrics`. Any other key applies to all agents."""


class NativeSpace(NamedTuple):
    """The details of an env's space that a Spec omits. Export builds them into the policy file."""

    start: NDArray[Any]
    """The offset from a declared value to the env's value, with the space's shape and dtype."""
    bounds: tuple[NDArray[Any], NDArray[Any]] | None
    read: Callable[[NDArray[Any]], NDArray[Any]]
    """Converts an observation in this space to its declared form."""


class Simulator(ABC):
    """One env of any library. It returns the env's values unconverted, for the caller to check."""

    noticed: frozenset[str] = frozenset()
    """The habits (departures from the library's API) that were detected. `probe` reports them."""

    likely_time_limit: int | None = None
    """The step at which the env appears to report a time limit as a termination."""

    has_own_generator = False
    """Whether the env never uses the global random generators, so they need not be swapped."""

    is_seeded_when_made = False
    """Whether the env's constructor takes a seed, in which case `reset` may ignore its seed."""

    lists_only_living = False
    """Whether an agent that is done but still in `playing` is known to have respawned."""

    warn: Warn = staticmethod(ignore)
    """Shows a warning to the user. The vector env sets it."""

    @property
    @abstractmethod
    def agents(self) -> Sequence[str]:
        """Every agent that can ever play, in the order of the agent axis."""

    @abstractmethod
    def spaces(self, agent: str) -> Specs:
        """Returns an agent's specs: `observation` or its leaves, `action`, any `action_mask`."""

    @abstractmethod
    def reset(self, seed: int | None) -> TimeStep:
        """Starts an episode. Only the first reset gets a seed, unless `needs_every_seed`."""

    @abstractmethod
    def step(self, actions: Mapping[str, NDArray[Any]]) -> TimeStep:
        """Applies each acting agent's action, which has the form that `spaces` returned."""

    def native_spaces(self, agent: str) -> Mapping[str, NativeSpace]:
        """Returns the env's original form of each space that `spaces` may have converted."""
        return {}

    def review(self) -> Iterable[Diagnostic]:
        """Returns warnings and errors about the env's setup. An error stops the run."""
        return ()

    def generators(self) -> list[Any]:
        """Returns the env's random generators, to be seeded in case `reset` ignores its seed."""
        return []

    def needs_every_seed(self) -> bool:
        """Returns whether an unseeded reset picks a random seed. Called on a throwaway env."""
        return False

    def state(self) -> Any:
        """Returns the global state, or None. Called only if the config declares a state."""
        return None

    def render(self) -> Any:
        """Renders the env as `[height, width, RGB]`."""
        raise NotImplementedError("its adapter draws no pictures")

    @abstractmethod
    def close(self) -> None: ...

    @staticmethod
    def unpacked(result: Any, method: str, count: int, *, by_agent: bool = False) -> Sequence[Any]:
        """Returns the `count` values that `method` returned, or raises a Fault for another API."""
        if isinstance(result, (tuple, list)) and len(result) == count:
            if not by_agent or all(map(isinstance, result, repeat(MAPPINGS))):
                return result
            actual = f"({', '.join(type(part).__name__ for part in result)})"
        else:
            actual = f"{len(result)} values" if isinstance(result, tuple) else type(result).__name__
        expected = f"{count} {'mappings by agent' if by_agent else 'values'}"
        fix = "`reset` gives `(observation, info)`; `step` has `terminated` and `truncated` apart"
        raise Fault(ENV_DIFFERS(f"`{method}` returned {actual}, not {expected}", "env", help=fix))


class ExternalEnvSimulator(Simulator):
    """A simulator that can also wrap an `env` that the user builds and steps."""

    @abstractmethod
    def to_time_step(self, observations: Any, infos: Any) -> TimeStep:
        """Converts the observations and infos that the env returned to a TimeStep."""

    @abstractmethod
    def to_env_action(self, actions: Mapping[str, NDArray[Any]]) -> Any:
        """Converts actions to the argument of the env's `step`."""


class BatchSimulator(Simulator):
    """A simulator of several envs at once. The first axis of every value and action is the env.

    Every agent is sent an action. `playing` may map each agent to one flag per env.
    """

    envs: int

    @abstractmethod
    def reset_some(self, reset_mask: NDArray[Any]) -> TimeStep:
        """Resets the envs whose flag in the mask is set."""


class DeviceSimulator(BatchSimulator):
    """A batch of envs that can run on a GPU. All agents play until the episode ends."""

    @abstractmethod
    def step_tensors(self, actions: Mapping[str, Any]) -> TimeStep:
        """Steps like `step`, but takes and returns tensors on the simulator's device."""
