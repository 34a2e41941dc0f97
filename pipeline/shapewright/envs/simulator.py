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
    """By agent, a dict of `observation` and any `action_mask`. Required for agents about to act."""
    playing: Collection[str]
    """The agents that are still in the episode. The episode is over when there are none."""
    rewards: Mapping[str, Any] = _EMPTY
    terminated: Mapping[str, Any] = _EMPTY
    truncated: Mapping[str, Any] = _EMPTY
    acting: Collection[str] | None = None
    """In a turn-based env, the agents whose turn it is."""
    infos: Mapping[str, Any] = _EMPTY
    """The env's infos, for `env.metrics`: `infos[agent][name]`, or a shared `infos[name]`."""


class NativeSpace(NamedTuple):
    """An env's original space, which lets an exported policy use the env's own value format."""

    start: NDArray[Any]
    """What to add to a declared value to get the env's, such as 1 for `Discrete(3, start=1)`."""
    bounds: tuple[NDArray[Any], NDArray[Any]] | None
    read: Callable[[NDArray[Any]], NDArray[Any]]
    """Converts an observation, as the env returns it, to the form that the config declares."""


class Simulator(ABC):
    """The interface to one env of any library. It returns unchecked values by agent name."""

    noticed: frozenset[str] = frozenset()
    """The names of the habits that this env has shown so far, which `probe` reports."""

    likely_time_limit: int | None = None
    """The time limit in steps, if the env probably reports it as `terminated`. Otherwise None."""

    has_own_generator = False
    """True if the env samples only from its own random generator, never from the global ones."""

    is_seeded_when_made = False
    """Whether the env's constructor takes a seed, in which case `reset` may ignore its seed."""

    lists_only_living = False
    """True if the env never lists a dead agent, so a done agent that is still listed respawned."""

    warn: Warn = staticmethod(ignore)
    """Shows a warning to the user. The vector env sets it."""

    @property
    @abstractmethod
    def agents(self) -> Sequence[str]:
        """Every agent that can ever play, in the order of the agent axis."""

    @abstractmethod
    def spaces(self, agent: str) -> Specs:
        """Returns an agent's specs by key: `observation`, `action`, and any `action_mask`."""

    @abstractmethod
    def reset(self, seed: int | None) -> TimeStep:
        """Starts an episode. Only the first reset gets a seed, unless `needs_every_seed`."""

    @abstractmethod
    def step(self, actions: Mapping[str, NDArray[Any]]) -> TimeStep:
        """Steps the env with an action for each acting agent, by name, in the form of `spaces`."""

    def native_spaces(self, agent: str) -> Mapping[str, NativeSpace]:
        """Returns the env's original spaces for export, by the same keys as `spaces`."""
        return {}

    def review(self) -> Iterable[Diagnostic]:
        """Returns warnings and errors about the env's setup. An error stops the run."""
        return ()

    def generators(self) -> list[Any]:
        """Returns the env's random generators, to be seeded in case `reset` ignores its seed."""
        return []

    def needs_every_seed(self) -> bool:
        """Returns True if `reset` without a seed is not reproducible, so each reset needs one."""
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
        """Returns `result`, from the env's `method`, or raises a Fault unless it has `count` items.

        With `by_agent`, each item must also be a mapping by agent, as in PettingZoo.
        """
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
    """A simulator that also converts observations and actions for an env that the user steps."""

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
