"""Joins single agents' rows into frames, and works out who plays and when an episode is over."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.data_codes import ROWS_DIFFER
from shapewright.simulation.values import Array

UNKNOWN = -1
MARK = np.dtype(
    [
        *((name, np.int64) for name in ("episode", "t", "agent_index", "seat", "line", "row")),
        *((name, np.int32) for name in ("file", "group")),
        *((name, bool) for name in ("terminated", "truncated")),
    ]
)
"""Where a row belongs, where it came from, and its flags."""


@dataclass(frozen=True)
class Alignment:
    """Frames are in the order of their episodes' first rows, and then of time."""

    rows: dict[str, Array]
    """For each group, as `[frame, agent]`: the number of its record, or -1 if it is absent."""
    marks: dict[str, Array]
    """For each group, those of its records."""
    linked: Array
    """Whether the next frame is this one's next step."""
    starts: Array
    """Whether a frame is an episode's first."""

    def __len__(self) -> int:
        return len(self.linked)


def align(
    marks: Array, roster: Mapping[str, int], blame: Callable[[Array, str], Fault], *, is_whole: bool
) -> Alignment:
    """`blame` makes a Fault of a row's mark and a message. A head may lack agents and groups."""
    own = {group: marks["group"] == number for number, group in enumerate(roster)}
    seats, agent = np.zeros((2, len(marks)), np.int64)
    for number, (group, size) in enumerate(roster.items()):
        seats[own[group]] = _seats(marks[own[group]], group, size, blame, is_whole=is_whole)
        agent[own[group]] = seats[own[group]] + sum(list(roster.values())[:number])

    episode, t = marks["episode"], marks["t"]
    order, twice = _sorted(episode, t, agent)
    if len(twice):  # files that were written apart may reuse ids
        episode = np.unique(marks["file"] * (episode.max() + 1) + episode, return_inverse=True)[1]
        order, twice = _sorted(episode, t, agent)
    if len(twice) or (t == UNKNOWN).any():
        if sum(roster.values()) > 1:
            message = "an earlier row has the same `eps_id`, `t` and `agent_index`"
            raise blame(marks[twice.min()], message)
        order = np.argsort(episode, kind="stable")
        t = np.argsort(order)

    episode, t = episode[order], t[order]
    is_new = np.r_[True, (episode[1:] != episode[:-1]) | (t[1:] != t[:-1])]
    frame = np.empty(len(marks), np.int64)
    frame[order] = is_new.cumsum() - 1
    episode, t = episode[is_new], t[is_new]
    is_same = np.r_[episode[1:] == episode[:-1], False]
    linked = is_same & np.r_[t[1:] == t[:-1] + 1, False]

    rows, goes_on = {}, np.zeros(len(linked), bool)
    for group, size in roster.items():
        rows[group] = np.full((len(linked), size), -1)
        rows[group][frame[own[group]], seats[own[group]]] = np.arange(own[group].sum())
        is_there = rows[group] >= 0
        goes_on |= linked & (~is_there & np.roll(is_there, -1, 0)).any(1)
    goes_on[frame[~(marks["terminated"] | marks["truncated"])]] = True
    starts = np.r_[True, ~(is_same & goes_on)[:-1]]
    return Alignment(rows, {g: marks[each] for g, each in own.items()}, linked & goes_on, starts)


def _sorted(episode: Array, t: Array, agent: Array) -> tuple[Array, Array]:
    """The order of the rows, and those that repeat an earlier one's place."""
    order = np.lexsort((agent, t, episode))
    is_repeat = np.all([np.diff(each[order]) == 0 for each in (episode, t, agent)], 0)
    return order, order[1:][is_repeat & (t[order[1:]] != UNKNOWN)]


def _seats(
    marks: Array, group: str, size: int, blame: Callable[[Array, str], Fault], *, is_whole: bool
) -> Array:
    """RLlib counts agents across policies, so only the order of a group's indices has meaning."""
    if len(marks) and (marks["seat"] != UNKNOWN).all():
        if (beyond := marks["seat"] >= size).any():
            message = f"`seat` is {marks['seat'][beyond][0]}, but `agents.{group}` is {size}"
            raise blame(marks[beyond][0], message)
        return marks["seat"]
    indices, firsts, seats = np.unique(
        marks["agent_index"].clip(0), return_index=True, return_inverse=True
    )
    if len(indices) > size:
        mark = marks[np.sort(firsts)[size]]
        found = f"`agent_index` {mark['agent_index']} makes {size + 1} agents"
        raise blame(mark, f"{found}, but `agents.{group}` is {size}")
    if is_whole and len(indices) < size:
        found = f"only the `agent_index` {listing(indices)}" if len(indices) else "no rows"
        message = f"the dataset has {found} for `{group}`, but `agents.{group}` is {size}"
        fix = "mend the count, or `dataset.policies`"
        raise Fault(ROWS_DIFFER(message, f"agents.{group}", "dataset.path", help=fix))
    return seats
