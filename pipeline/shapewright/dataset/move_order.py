"""Orders the moves of turn-based data that holds only the rows of the agent that moves."""

import numpy as np

from shapewright.dataset.metadata import UNKNOWN, RowError, adjacent_pairs, is_done
from shapewright.envs.values import Array


def move_numbers(meta: Array, episode: Array, agent: Array) -> Array:
    """Returns a number for each row, which rises by 1 with each move of its episode.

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
