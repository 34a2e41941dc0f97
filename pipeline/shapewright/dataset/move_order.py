"""The order of the moves in turn-based data that holds only the mover's rows."""

import numpy as np

from shapewright.dataset.marks import UNKNOWN, Blame, neighbours
from shapewright.envs.values import Array


def move_numbers(marks: Array, episode: Array, agent: Array, blame: Blame) -> Array:
    """Returns a number for each row, which rises by 1 with each move of its episode.

    `t` counts the moves of all agents. RLlib gives a row the `t` of the last move before its agent
    sees again, so rows that end together share one. In such an episode, a move comes right after
    the `t` of its agent's previous row, and first moves are in the order of `agent_index`.
    """
    t, is_done = marks["t"], marks["terminated"] | marks["truncated"]
    by_agent = np.lexsort((t, agent, episode))
    earlier, later = neighbours(by_agent, episode, agent)
    if (wrong := is_done[earlier]).any():
        raise blame(marks[later[wrong].min()], "the agent moves, though it is done in this episode")
    previous = np.full(len(t), UNKNOWN)
    previous[later] = t[earlier]

    first, second = neighbours(np.lexsort((is_done, t, episode)), episode, t)
    is_shared = np.isin(episode, episode[first])
    major = np.where(is_shared, previous, t)
    minor = np.where(previous == UNKNOWN, marks["agent_index"], 0)
    order = np.lexsort((t, minor, major, episode))

    last = np.zeros(episode.max() + 1, np.int64)
    np.maximum.at(last, episode, t)
    has_too_many = (np.bincount(episode) > last + 1)[episode]
    is_unclear = ~is_done[second] | has_too_many[second]
    unclear = np.r_[second[is_unclear], neighbours(order, episode, major, minor, t)[1]]
    if len(unclear):
        mark = marks[unclear.min()]
        message = f"another agent also moves at `t` {mark['t']}, so the order of moves is not known"
        fix = "let `t` count the moves of all agents, or give every agent's rows and `acting`"
        raise blame(mark, message, fix)
    return order.argsort()
