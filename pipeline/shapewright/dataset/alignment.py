"""Joins single agents' rows into frames, and works out who plays and when an episode is over."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.data_codes import ROWS_DIFFER
from shapewright.simulation.values import Array

UNKNOWN = -1
_REPEATED = "an earlier row has the same `eps_id`, `t` and `agent_index`"
MARK = np.dtype(
    [
        *(
            (name, np.int64)
            for name in ("episode", "t", "agent_index", "seat", "line", "row", "item")
        ),
        *((name, np.int32) for name in ("file", "group")),
        *((name, bool) for name in ("terminated", "truncated", "has_id")),
    ]
)
"""Where a row belongs, where it came from, and its flags."""


@dataclass(frozen=True)
class Alignment:
    """Where each agent's rows belong among the frames.

    Frames are in the order of their episodes' first rows, and then of time.
    """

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
    if sum(roster.values()) == 1:
        episode, t = _in_file_order(marks, blame)
    elif len(twice := _sorted(episode, t, agent)[1]):
        episode = _by_file(marks, agent, twice, blame)
    order, twice = _sorted(episode, t, agent)
    if len(twice):
        raise blame(marks[twice.min()], _REPEATED)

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


def _in_file_order(marks: Array, blame: Callable[[Array, str], Fault]) -> tuple[Array, Array]:
    """One agent's episodes and steps. Where ids or `t` do not settle them, the rows' order does."""
    ids, order = marks["episode"], np.argsort(marks["episode"], kind="stable")
    t = np.where(np.isin(ids, ids[marks["t"] == UNKNOWN]), np.argsort(order), marks["t"])
    is_loose = np.isin(ids, ids[_sorted(ids, t, ids)[1]]) | ~marks["has_id"]
    before, after = order[:-1], order[1:]
    is_same = ids[before] == ids[after]
    goes_back = is_same & is_loose[after] & (t[after] <= t[before])
    is_new = (t[after] == t.min()) | ~marks["has_id"][after]
    if (wrong := goes_back & ~is_new).any():
        raise blame(marks[after[wrong].min()], _REPEATED)
    episode = np.empty_like(ids)
    episode[order] = np.r_[False, ~is_same | goes_back].cumsum()
    return episode, t


def _by_file(
    marks: Array, agent: Array, twice: Array, blame: Callable[[Array, str], Fault]
) -> Array:
    """Files that were written apart may reuse an id, if each starts its episode with all agents."""
    ids = marks["episode"]
    is_reused = np.isin(ids, ids[twice])
    parts = ids * (marks["file"].max() + 1) + marks["file"] * is_reused
    _, first, episode = np.unique(parts, return_index=True, return_inverse=True)
    start = np.full(ids.max() + 1, marks["t"].max())
    np.minimum.at(start, ids, marks["t"])
    at_start = marks["t"] == start[ids]
    team = np.bincount(np.unique(np.c_[ids, agent][at_start], axis=0)[:, 0])
    is_partial = np.bincount(episode, at_start) < team[ids[first]]
    if (wrong := np.isin(ids[twice], ids[first][is_partial])).any():
        raise blame(marks[twice[wrong].min()], _REPEATED)
    return episode


def _sorted(episode: Array, t: Array, agent: Array) -> tuple[Array, Array]:
    """The order of the rows, and those that repeat an earlier one's place."""
    order = np.lexsort((agent, t, episode))
    is_repeat = np.all([np.diff(each[order]) == 0 for each in (episode, t, agent)], 0)
    return order, order[1:][is_repeat]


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
