"""Joins single agents' rows into frames, and works out who plays and when an episode is over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shapewright.dataset.marks import UNKNOWN, Blame, neighbours
from shapewright.dataset.move_order import move_numbers
from shapewright.dataset.seats import seats_of
from shapewright.envs.values import Array

REPEATED = "an earlier row has the same `eps_id`, `t` and agent"


@dataclass(frozen=True)
class Alignment:
    """Where each agent's rows belong among the frames.

    Frames are in the order of their episodes' first rows, and then of time.
    """

    rows: dict[str, Array]
    """For each group, as `[frame, agent]`: the number of its record, or -1 if it is absent."""
    paid: dict[str, Array]
    """The same for the records that hold the rewards of absent agents."""
    marks: dict[str, Array]
    """For each group, those of its records."""
    linked: Array
    """Whether the next frame is this one's next step."""
    starts: Array
    """Whether a frame is an episode's first."""
    is_by_turns: bool
    """Whether a frame has only the row of the agent that moves, while others wait."""

    def __len__(self) -> int:
        return len(self.linked)

    def successive(self, group: str) -> tuple[Array, Array]:
        """Returns each record and the same agent's next in its episode, and the frames of both.

        Both are `[2, pair]`.
        """
        seat, frame = (self.rows[group].T >= 0).nonzero()
        pairs = np.array(neighbours(np.arange(len(seat)), seat, self.starts.cumsum()[frame]))
        return self.rows[group][frame, seat][pairs], frame[pairs]

    def is_next_unknown(self) -> Array:
        """Flags the frames that have a row with an unknown next observation."""
        result = np.zeros(len(self), bool)
        for group, table in self.rows.items():
            result |= np.isin(table, self.marks[group]["is_next_unknown"].nonzero()).any(1)
        return result


def align(
    marks: Array, roster: Mapping[str, int], names: Sequence[str], blame: Blame, *, is_whole: bool
) -> Alignment:
    """Returns where the rows belong. `names` are the agents' ids. A head may lack agents."""
    own = {group: marks["group"] == number for number, group in enumerate(roster)}
    seats, agent = np.zeros((2, len(marks)), np.int64)
    for number, (group, size) in enumerate(roster.items()):
        seats[own[group]] = seats_of(
            marks[own[group]], group, size, names, blame, is_whole=is_whole
        )
        agent[own[group]] = seats[own[group]] + sum(list(roster.values())[:number])

    episode, t = marks["episode"], marks["t"]
    if sum(roster.values()) == 1:
        episode, t = _in_file_order(marks, blame)
    elif len(twice := _sorted(episode, t, agent)[1]):
        episode = _by_file(marks, agent, twice, blame)
    order, twice = _sorted(episode, t, agent)
    if len(twice):
        raise blame(marks[twice.min()], REPEATED)
    if is_by_turns := bool(marks["is_turn"].any()) and sum(roster.values()) > 1:
        if not marks["is_turn"].all():
            message = "the column `acting` is missing, which other rows of the dataset have"
            raise blame(marks[marks["is_turn"]][0], message)
        t = move_numbers(marks, episode, agent, blame)
        order = t.argsort()

    episode, t = episode[order], t[order]
    is_new = np.r_[True, (episode[1:] != episode[:-1]) | (t[1:] != t[:-1])]
    frame = np.empty(len(marks), np.int64)
    frame[order] = is_new.cumsum() - 1
    episode, t = episode[is_new], t[is_new]
    is_same = np.r_[episode[1:] == episode[:-1], False]
    linked = is_same & np.r_[t[1:] == t[:-1] + 1, False]

    rows, paid, goes_on = {}, {}, np.zeros(len(linked), bool)
    for group, size in roster.items():
        table = np.full((len(linked), size), -1)
        table[frame[own[group]], seats[own[group]]] = np.arange(own[group].sum())
        is_absent = np.isin(table, marks["is_absent"][own[group]].nonzero())
        rows[group], paid[group] = np.where(is_absent, -1, table), np.where(is_absent, table, -1)
        is_there = rows[group] >= 0
        goes_on |= linked & (~is_there & np.roll(is_there, -1, 0)).any(1)
    goes_on[frame[~(marks["terminated"] | marks["truncated"] | marks["is_absent"])]] = True
    is_flagged_start = np.bincount(frame, ~marks["is_start"]) == 0
    goes_on &= ~np.roll(is_flagged_start, -1)
    starts = np.r_[True, ~(is_same & goes_on)[:-1]]
    by_group = {group: marks[each] for group, each in own.items()}
    return Alignment(rows, paid, by_group, linked & goes_on, starts, is_by_turns)


def _in_file_order(marks: Array, blame: Blame) -> tuple[Array, Array]:
    """One agent's episodes and steps. Where ids or `t` do not settle them, the rows' order does."""
    ids, order = marks["episode"], np.argsort(marks["episode"], kind="stable")
    t = np.where(np.isin(ids, ids[marks["t"] == UNKNOWN]), np.argsort(order), marks["t"])
    is_loose = np.isin(ids, ids[_sorted(ids, t, ids)[1]]) | ~marks["has_id"]
    before, after = order[:-1], order[1:]
    is_same = ids[before] == ids[after]
    goes_back = is_same & is_loose[after] & (t[after] <= t[before])
    is_new = (t[after] == t.min()) | ~marks["has_id"][after]
    if (wrong := goes_back & ~is_new).any():
        raise blame(marks[after[wrong].min()], REPEATED)
    episode = np.empty_like(ids)
    episode[order] = np.r_[False, ~is_same | goes_back].cumsum()
    return episode, t


def _by_file(marks: Array, agent: Array, twice: Array, blame: Blame) -> Array:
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
        raise blame(marks[twice[wrong].min()], REPEATED)
    return episode


def _sorted(episode: Array, t: Array, agent: Array) -> tuple[Array, Array]:
    """The order of the rows, and those that repeat an earlier one's place."""
    order = np.lexsort((agent, t, episode))
    return order, neighbours(order, episode, t, agent)[1]
