"""Assigns each dataset row (one agent's step) to a frame and an agent, and finds the episodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shapewright.dataset.identifiers import seats_of
from shapewright.dataset.records import UNKNOWN, RowError, adjacent_pairs, is_done
from shapewright.envs.values import Array

REPEATED_ROW = "an earlier row has the same `eps_id`, `t` and agent"


@dataclass(frozen=True)
class Alignment:
    """Says which dataset row holds each agent's step in each frame.

    Frames are numbered episode by episode. A row is given as an index into its group's `Records`.
    """

    rows: dict[str, Array]
    """For each group, the row index of each `[frame, agent]`, or -1 where the agent is absent."""
    reward_rows: dict[str, Array]
    """For each group, the index of the dataset row that holds only a reward for a dead or absent
    agent, by `[frame, agent]`. It is -1 where there is no such row."""
    meta: dict[str, Array]
    """For each group, a record per dataset row: its ids, done flags and position in its file."""
    linked: Array
    """`[frame]` bools: True where frame `i + 1` is the very next step of frame `i`'s episode."""
    starts: Array
    """`[frame]` bools: True at the first frame of each episode."""
    is_by_turns: bool
    """True if the data is turn-based and each frame has one row, that of the agent that moves."""

    def __len__(self) -> int:
        return len(self.linked)

    def present(self, group: str) -> tuple[Array, Array]:
        """Returns `(frame indices, row indices)`, with an entry for each living agent's step."""
        table = self.rows[group]
        return (table >= 0).nonzero()[0], table[table >= 0]

    def one_row_per_group(self, frames: Array) -> Iterator[tuple[Array, tuple[str, Array]]]:
        """Picks one dataset row per group in each of `frames`, from any agent that is present.

        Yields `(mask, (group, row indices))`. `mask` flags the frames in which the group has a row.
        """
        for group, table in self.rows.items():
            rows = table.max(1)[frames]
            yield rows >= 0, (group, rows[rows >= 0])

    def successive(self, group: str) -> tuple[Array, Array]:
        """Pairs each of a group's dataset rows with the same agent's next row in the episode.
        Returns `(row indices, frame indices)`, each `[2, pair]` with the earlier step first."""
        seat, frame = (self.rows[group].T >= 0).nonzero()
        pairs = np.array(adjacent_pairs(np.arange(len(seat)), seat, self.starts.cumsum()[frame]))
        return self.rows[group][frame, seat][pairs], frame[pairs]

    def is_next_unknown(self) -> Array:
        """Returns `[frame]` bools: True where a needed next observation is not in the data."""
        result = np.zeros(len(self), bool)
        for group, table in self.rows.items():
            result |= np.isin(table, self.meta[group]["is_next_unknown"].nonzero()).any(1)
        return result


def align(
    meta: Array, sizes: Mapping[str, int], ids: Sequence[str], *, is_whole: bool
) -> Alignment:
    """Joins rows into frames by their episode, step and agent, which `meta` holds for each row.

    `sizes` is each group's number of agents, and `ids` lists the distinct `agent_id` values.
    `is_whole` is False if only the dataset's first rows were read, so agents may be missing.
    """
    in_group = {group: meta["group"] == number for number, group in enumerate(sizes)}
    seats, agent = np.zeros((2, len(meta)), np.int64)
    agent_count = 0
    for group, members in in_group.items():
        seats[members] = seats_of(meta[members], group, sizes[group], ids, is_whole=is_whole)
        agent[members] = seats[members] + agent_count
        agent_count += sizes[group]

    episode, t = meta["episode"], meta["t"]
    if agent_count == 1:
        episode, t = _single_agent_steps(meta)
    elif len(repeats := _repeated_rows(episode, t, agent)):
        episode = _split_episodes_by_file(meta, agent, repeats)
    if len(repeats := _repeated_rows(episode, t, agent)):
        raise RowError(meta[repeats.min()], REPEATED_ROW)
    if is_by_turns := bool(meta["is_turn"].any()) and agent_count > 1:
        if not meta["is_turn"].all():
            message = "the column `acting` is missing, which other rows of the dataset have"
            raise RowError(meta[meta["is_turn"]][0], message)
        t = _move_numbers(meta, episode, agent)

    order = np.lexsort((t, episode))
    episode, t = episode[order], t[order]
    is_new_frame = np.r_[True, (episode[1:] != episode[:-1]) | (t[1:] != t[:-1])]
    frame = np.empty(len(meta), np.int64)
    frame[order] = is_new_frame.cumsum() - 1
    episode, t = episode[is_new_frame], t[is_new_frame]
    same_episode = np.r_[episode[1:] == episode[:-1], False]
    linked = same_episode & np.r_[t[1:] == t[:-1] + 1, False]

    # An episode continues if an agent joins or is not done, unless a start flag follows.
    rows, reward_rows, continues = {}, {}, np.zeros(len(linked), bool)
    for group, members in in_group.items():
        table = np.full((len(linked), sizes[group]), -1)
        table[frame[members], seats[members]] = np.arange(members.sum())
        is_absent = np.isin(table, meta["is_absent"][members].nonzero())
        rows[group] = np.where(is_absent, -1, table)
        reward_rows[group] = np.where(is_absent, table, -1)
        alive = rows[group] >= 0
        continues |= linked & (~alive & np.roll(alive, -1, 0)).any(1)
    continues[frame[~(is_done(meta) | meta["is_absent"])]] = True
    has_start_flag = np.bincount(frame, ~meta["episode_starts"]) == 0
    continues &= ~np.roll(has_start_flag, -1)
    starts = np.r_[True, ~(same_episode & continues)[:-1]]
    by_group = {group: meta[members] for group, members in in_group.items()}
    return Alignment(rows, reward_rows, by_group, linked & continues, starts, is_by_turns)


def _single_agent_steps(meta: Array) -> tuple[Array, Array]:
    """Returns the episode and step number of each row of a single-agent dataset. Where the
    `eps_id` or `t` column is missing or ambiguous, the order of the rows decides."""
    ids, order = meta["episode"], np.argsort(meta["episode"], kind="stable")
    t = np.where(np.isin(ids, ids[meta["t"] == UNKNOWN]), np.argsort(order), meta["t"])
    is_ambiguous = np.isin(ids, ids[_repeated_rows(ids, t, ids)]) | ~meta["has_id"]
    before, after = order[:-1], order[1:]
    same_id = ids[before] == ids[after]
    goes_back = same_id & is_ambiguous[after] & (t[after] <= t[before])
    may_start = (t[after] == t.min()) | ~meta["has_id"][after]
    if (wrong := goes_back & ~may_start).any():
        raise RowError(meta[after[wrong].min()], REPEATED_ROW)
    episode = np.empty_like(ids)
    episode[order] = np.r_[False, ~same_id | goes_back].cumsum()
    return episode, t


def _split_episodes_by_file(meta: Array, agent: Array, repeats: Array) -> Array:
    """Returns each row's episode number, where an `eps_id` reused by two files is two episodes.

    `repeats` indexes the rows that have the same `eps_id`, `t` and agent as another row.
    """
    ids = meta["episode"]
    reusing_file = np.where(np.isin(ids, ids[repeats]), meta["file"], 0)
    parts = ids * (meta["file"].max() + 1) + reusing_file
    _, first, episode = np.unique(parts, return_index=True, return_inverse=True)
    first_t = np.full(ids.max() + 1, meta["t"].max())
    np.minimum.at(first_t, ids, meta["t"])
    at_start = meta["t"] == first_t[ids]
    team_size = np.bincount(np.unique(np.c_[ids, agent][at_start], axis=0)[:, 0])
    is_partial = np.bincount(episode, at_start) < team_size[ids[first]]
    if (wrong := np.isin(ids[repeats], ids[first][is_partial])).any():
        raise RowError(meta[repeats[wrong].min()], REPEATED_ROW)
    return episode


def _repeated_rows(episode: Array, t: Array, agent: Array) -> Array:
    return adjacent_pairs(np.lexsort((agent, t, episode)), episode, t, agent)[1]


def _move_numbers(meta: Array, episode: Array, agent: Array) -> Array:
    """Returns each turn-based row's position in the order of play, counted over all episodes.

    `t` counts the moves of all agents. RLlib gives a row the `t` of the last move before its agent
    observes again, so rows that end together share a `t`. In such an episode, a move comes right
    after the `t` of its agent's previous row, and first moves are in the order of `agent_index`.
    """
    t, done = meta["t"], is_done(meta)
    earlier, later = adjacent_pairs(np.lexsort((t, agent, episode)), episode, agent)
    if (wrong := done[earlier]).any():
        message = "the agent moves, though it is done in this episode"
        raise RowError(meta[later[wrong].min()], message)
    previous_t = np.full(len(t), UNKNOWN)
    previous_t[later] = t[earlier]

    first, second = adjacent_pairs(np.lexsort((done, t, episode)), episode, t)
    major = np.where(np.isin(episode, episode[first]), previous_t, t)
    minor = np.where(previous_t == UNKNOWN, meta["agent_index"], 0)
    order = np.lexsort((t, minor, major, episode))

    last_t = np.zeros(episode.max() + 1, np.int64)
    np.maximum.at(last_t, episode, t)
    has_too_many = (np.bincount(episode) > last_t + 1)[episode]
    is_ambiguous = ~done[second] | has_too_many[second]
    ambiguous = np.r_[second[is_ambiguous], adjacent_pairs(order, episode, major, minor, t)[1]]
    if len(ambiguous):
        row = ambiguous.min()
        message = f"another agent also moves at `t` {t[row]}, so the order of moves is not known"
        fix = "let `t` count the moves of all agents, or give every agent's rows and `acting`"
        raise RowError(meta[row], message, fix)
    return order.argsort()
