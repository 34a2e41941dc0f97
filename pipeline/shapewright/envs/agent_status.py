"""Works out which agents are alive and which episodes are over, from done flags and agent lists."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from shapewright.envs.values import Array
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import FLAGS


class AgentSignals(NamedTuple):
    """What the envs reported for one group at a reset or a step. Each field is `[env, agent]`."""

    rewards: Array
    terminated: Array
    truncated: Array
    listed: Array
    """True if the agent is in the env's list of current agents, such as PettingZoo's `agents`."""
    on_turn: Array
    has_observation: Array
    has_flags: Array

    @classmethod
    def zeros(cls, shape: tuple[int, ...]) -> Self:
        return cls(np.zeros(shape, np.float32), *np.zeros((6, *shape), bool))


class AgentStatus:
    """Tracks which agents of each env are alive. Every attribute has `[env, agent]` flags by group.

    An agent may join late, or leave and come back. While it is absent it counts as terminated, but
    may still get rewards. An agent that is done but stays in the env's agent list is dead, unless
    agents `respawn` or the env lists only living agents (`is_list_exact`).
    """

    def __init__(self, specs: Specs, *, respawn: bool = False, is_list_exact: bool = True) -> None:
        def nobody() -> dict[str, Array]:
            return {g: np.zeros(specs[f"{g}.mask"].shape, bool) for g in agent_axes(specs)}

        self._respawn, self._is_list_exact = respawn, is_list_exact
        self.playing, self.acting = nobody(), nobody()
        self.lingering = nobody()
        """True for an agent that counts as dead, although the env keeps it in its agent list."""
        self.revived = nobody()
        """True for an agent that counts as dead, but is in the env's list with no done flag."""
        self.present = nobody()
        """True for an agent that was alive before or after the latest step."""
        self.left_unflagged = nobody()
        """True for an agent that the env dropped in this episode without flagging it as done."""

    def over(self) -> Array:
        """Returns an `[env]` mask that is True where the episode is over: no agent is alive."""
        return np.asarray(~np.hstack(list(self.playing.values())).any(1))

    def reset(self, signals: Mapping[str, AgentSignals], envs: Array) -> dict[str, Array]:
        """Starts episodes where `envs` is True. Returns `GROUP.mask` and the done flags, by key."""
        result = flags("", *np.zeros((2, len(envs)), bool))
        for group, signal in signals.items():
            self.lingering[group][envs] = self.left_unflagged[group][envs] = False
            self.playing[group][envs] = signal.listed[envs]
            self.acting[group][envs] = (signal.listed & signal.on_turn)[envs]
            self.present[group] = result[f"{group}.mask"] = self.playing[group].copy()
            result |= flags(f"{group}.", *np.zeros((2, *signal.listed.shape), bool))
        return result

    def step(self, signals: Mapping[str, AgentSignals]) -> dict[str, Array]:
        """Updates who is alive. Returns a step's `GROUP.mask`, rewards and done flags by key."""
        result: dict[str, Array] = {}
        only_truncated = {}
        lives_on = self._is_list_exact or (self._respawn and _has_unflagged(signals))
        for group, signal in signals.items():
            played = self.playing[group]
            truncated = played & signal.truncated
            # An agent that leaves with neither flag has no future to bootstrap from.
            terminated = ~played | signal.terminated | ~(truncated | signal.listed)
            only_truncated[group] = truncated & ~terminated
            unflagged = ~(signal.terminated | signal.truncated)
            lingering = self.lingering[group]
            self.revived[group] = lingering & signal.listed & signal.has_flags & unflagged
            is_done = lingering | (played & (terminated | truncated))
            self.lingering[group] = is_done & signal.listed & np.logical_not(lives_on)
            self.left_unflagged[group] |= played & unflagged & ~signal.listed
            self.playing[group] = signal.listed & ~self.lingering[group]
            self.acting[group] = self.playing[group] & signal.on_turn
            self.present[group] = played | self.playing[group]
            result |= flags(f"{group}.", terminated, truncated)
            result[f"{group}.reward"] = signal.rewards[..., None]
        over = self.over()
        is_truncated = over & np.hstack(list(only_truncated.values())).any(1)
        for group, truncated in only_truncated.items():
            # An agent truncated by the episode's end stays alive, so its value is bootstrapped.
            result[f"{group}.mask"] = self.playing[group] | (truncated & over[:, None])
        return result | flags("", over & ~is_truncated, is_truncated)


def flags(prefix: str, terminated: Array, truncated: Array) -> dict[str, Array]:
    """Returns arrays `done`, `terminated` and `truncated`, `[..., 1]`, keyed `PREFIX + name`."""
    values = (terminated | truncated, terminated, truncated)
    return {prefix + flag: value[..., None] for flag, value in zip(FLAGS, values, strict=True)}


def _has_unflagged(signals: Mapping[str, AgentSignals]) -> Any:
    # Many envs end an episode by flagging every agent, and leave them all listed.
    unflagged = [s.listed & ~(s.terminated | s.truncated) for s in signals.values()]
    return np.hstack(unflagged).any(1, keepdims=True)
