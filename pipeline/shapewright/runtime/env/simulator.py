"""What an env adapter provides: one env, in terms that every library can meet."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from numpy.typing import NDArray

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.shapes import Specs

_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Outcome(NamedTuple):
    """What a reset or a step gives, by agent name. Values are as the env returned them."""

    seen: Mapping[str, Mapping[str, Any]]
    """Each agent's `observation` and, if there is one, its `action_mask`."""
    playing: Collection[str]
    """The agents that act at the next step. With none, the episode is over."""
    rewards: Mapping[str, Any] = _NOTHING
    terminated: Mapping[str, Any] = _NOTHING
    truncated: Mapping[str, Any] = _NOTHING


class Simulator(ABC):
    """It converts nothing that the env returns: BatchedEnv checks that before it copies it."""

    @property
    @abstractmethod
    def agents(self) -> Sequence[str]:
        """Every agent that can ever play. This is their order along the agent axis."""

    @abstractmethod
    def spaces(self, agent: str) -> Specs:
        """What the env says of `observation` or its leaves, `action`, and any `action_mask`."""

    @abstractmethod
    def reset(self, seed: int | None) -> Outcome:
        """Only an env's first reset has a seed."""

    @abstractmethod
    def step(self, actions: Mapping[str, NDArray[Any]]) -> Outcome:
        """Each playing agent's action comes in the form that `spaces` gave for it."""

    def state(self) -> Any:
        """The global state, or None. It is asked for only if the config declares one."""
        return None

    @abstractmethod
    def close(self) -> None: ...

    @staticmethod
    def unpacked(result: Any, method: str, count: int) -> Sequence[Any]:
        """Refuses an env of an older API, whose `reset` and `step` return fewer things."""
        if isinstance(result, tuple | list) and len(result) == count:
            return result
        found = f"{len(result)} values" if isinstance(result, tuple) else type(result).__name__
        fix = "`reset` gives `(observation, info)`; `step` has `terminated` and `truncated` apart"
        raise Fault(
            ENV_DIFFERS(f"`{method}` returned {found}, not {count} values", "env", help=fix)
        )
