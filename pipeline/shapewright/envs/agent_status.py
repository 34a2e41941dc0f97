"""Who plays, who has died and when an episode is over, from what the envs say of each agent."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from shapewright.envs.values import Array
from shapewright.shapes.keys import FLAGS


class AgentSignals(NamedTuple):
    """What the envs said of one group at a reset or a step, each as `[env, agent]`."""

    rewards: Array
    terminated: Array
    truncated: Array
    listed: Array
    on_turn: Array
    has_seen: Array
    has_flags: Array

    @classmethod
    def nothing(cls, shape: tuple[int, ...]) -> Self:
        return cls(np.zeros(shape, np.float32), *np.zeros((6, *shape), bool))


class AgentStatus:
    """Which agents of each env are alive, and which episodes are over.

    An agent may join late, or leave and come back. While absent it counts as terminated, and may
    still be paid. One that is done but stays listed is dead, unless agents `respawn` or the
    env's list is known to be exact.
    """

    def __init__(
        self, envs: int, roster: Mapping[str, int], *, respawn: bool, is_list_exact: bool
    ) -> None:
        def nobody() -> dict[str, Array]:
            return {group: np.zeros((envs, size), bool) for group, size in roster.items()}

        self._respawn, self._is_list_exact = respawn, is_list_exact
        self.playing, self.acting = nobody(), nobody()
        self.lingering = nobody()
        """Who is done, but still listed."""
        self.revived = nobody()
        """Which of those the env has since called not done."""
        self.present = nobody()
        """Who is playing, or was until this step."""
        self.slipped_out = nobody()
        """Who has left in this episode without a flag."""

    def over(self) -> Array:
        return np.asarray(~np.hstack(list(self.playing.values())).any(1))

    def reset(self, signals: Mapping[str, AgentSignals], envs: Array) -> dict[str, Array]:
        """The masks and flags of a reset."""
        found = flags("", *np.zeros((2, len(envs)), bool))
        for group, own in signals.items():
            self.lingering[group][envs] = self.slipped_out[group][envs] = False
            self.playing[group][envs] = own.listed[envs]
            self.acting[group][envs] = (own.listed & own.on_turn)[envs]
            self.present[group] = found[f"{group}.mask"] = self.playing[group].copy()
            found |= flags(f"{group}.", *np.zeros((2, *own.listed.shape), bool))
        return found

    def step(self, signals: Mapping[str, AgentSignals]) -> dict[str, Array]:
        """The masks, flags and rewards of a step."""
        found: dict[str, Array] = {}
        cut_short = {}
        lives_on = self._is_list_exact or (self._respawn and _has_unflagged(signals))
        for group, own in signals.items():
            played = self.playing[group]
            truncated = played & own.truncated
            # An agent that leaves with neither flag has no future to bootstrap from.
            terminated = ~played | own.terminated | ~(truncated | own.listed)
            cut_short[group] = truncated & ~terminated
            unflagged = ~(own.terminated | own.truncated)
            self.revived[group] = self.lingering[group] & own.listed & own.has_flags & unflagged
            is_done = self.lingering[group] | (played & (terminated | truncated))
            self.lingering[group] = is_done & own.listed & np.logical_not(lives_on)
            self.slipped_out[group] |= played & unflagged & ~own.listed
            self.playing[group] = own.listed & ~self.lingering[group]
            self.acting[group] = self.playing[group] & own.on_turn
            self.present[group] = played | self.playing[group]
            found |= flags(f"{group}.", terminated, truncated)
            # A batch of envs may pad its absent agents with NaN.
            counts = played | np.isfinite(own.rewards)
            found[f"{group}.reward"] = np.where(counts, own.rewards, np.float32(0))[..., None]
        over = self.over()
        is_cut = over & np.hstack(list(cut_short.values())).any(1)
        for group, cut in cut_short.items():
            # Who is cut short by the episode's end is still alive, for what bootstraps from there.
            found[f"{group}.mask"] = self.playing[group] | (cut & over[:, None])
        return found | flags("", over & ~is_cut, is_cut)


def _has_unflagged(signals: Mapping[str, AgentSignals]) -> Any:
    """Returns `[env, 1]` flags. Many envs end by flagging everyone, and leave them all listed."""
    unflagged = [own.listed & ~(own.terminated | own.truncated) for own in signals.values()]
    return np.hstack(unflagged).any(1, keepdims=True)


def flags(prefix: str, terminated: Array, truncated: Array) -> dict[str, Array]:
    values = (terminated | truncated, terminated, truncated)
    return {prefix + flag: value[..., None] for flag, value in zip(FLAGS, values, strict=True)}
