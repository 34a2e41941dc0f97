"""Gives each row its agent's seat: its place along the group's agent axis."""

from collections.abc import Sequence

import numpy as np

from shapewright.dataset.identifiers import in_natural_order
from shapewright.dataset.marks import UNKNOWN, Blame
from shapewright.diagnostics import Diagnostic, Fault, listing
from shapewright.diagnostics.data_codes import ROWS_DIFFER, UNVERIFIED
from shapewright.envs.values import Array


def seats_of(
    marks: Array, group: str, size: int, names: Sequence[str], blame: Blame, *, is_whole: bool
) -> Array:
    """Returns the seats of a group's rows, by their `seat`, `agent_id` or else `agent_index`.

    `names` are those of the marks' `agent_id`. Rows that are not the whole data may lack agents.
    """
    if not len(marks):
        if is_whole:
            raise _too_few("no rows", group, size)
        return marks["seat"]
    if (marks["seat"] != UNKNOWN).all():
        if (beyond := marks["seat"] >= size).any():
            message = f"`seat` is {marks['seat'][beyond][0]}, but `agents.{group}` is {size}"
            raise blame(marks[beyond][0], message)
        sizes = marks["group_size"]
        if is_whole and (sizes != UNKNOWN).all() and sizes.max() < size:
            raise _too_few(f"only the `seat` {listing(range(sizes.max()))}", group, size)
        return marks["seat"]

    has_id = marks["agent_id"] != UNKNOWN
    if size > 1 and has_id.any() and not has_id.all():
        message = f"the row has no `agent_id`, which seats the other rows of `{group}`"
        raise blame(marks[~has_id][0], message)
    if size > 1 and (unnamed := ~has_id & (marks["agent_index"] == UNKNOWN)).any():
        message = "the column `agent_id` or `agent_index` is missing, which tells agents apart"
        raise blame(marks[unnamed][0], message)
    if not has_id.all() and size == 1 and _is_one_in_each_episode(marks):
        return np.zeros(len(marks), np.int64)

    column = "agent_id" if has_id.all() else "agent_index"
    values, firsts, own = np.unique(marks[column].clip(0), return_index=True, return_inverse=True)
    agents = [names[each] if has_id.all() else str(each) for each in values]
    order = in_natural_order(agents)
    if len(agents) > size:
        extra = firsts.argsort()[size]
        found = f"`{column}` {agents[extra]} makes {size + 1} agents"
        fix = None if has_id.all() else "RLlib counts anew in each episode: add an `agent_id`"
        raise blame(marks[firsts[extra]], f"{found}, but `agents.{group}` is {size}", fix)
    if is_whole and len(agents) < size:
        raise _too_few(f"only the `{column}` {listing(order)}", group, size)
    return np.array([order.index(agent) for agent in agents])[own]


def empty_seats(marks: Array, group: str, size: int) -> Diagnostic | None:
    """Returns a warning if a recording has no rows for some seats, and no `group_size` either.

    Its env may have had fewer agents, or they may never have joined.
    """
    empty = np.setdiff1d(np.arange(size), marks["seat"])
    is_recorded = len(marks) and (marks["seat"] != UNKNOWN).all()
    if not is_recorded or not len(empty) or (marks["group_size"] != UNKNOWN).all():
        return None
    found = f"the rows that were read have only the `seat` {listing(np.unique(marks['seat']))}"
    message = f"{found} for `{group}`, but `agents.{group}` is {size}"
    fix = "mend the count, unless the other agents just did not join"
    return UNVERIFIED(message, f"agents.{group}", "dataset.path", help=fix)


def _is_one_in_each_episode(marks: Array) -> bool:
    """Whether no episode has two values of `agent_index`."""
    index, latest = marks["agent_index"].clip(0), np.zeros(marks["episode"].max() + 1, np.int64)
    latest[marks["episode"]] = index
    return bool((latest[marks["episode"]] == index).all())


def _too_few(found: str, group: str, size: int) -> Fault:
    message = f"the dataset has {found} for `{group}`, but `agents.{group}` is {size}"
    fix = "mend the count, or `dataset.policies`"
    return Fault(ROWS_DIFFER(message, f"agents.{group}", "dataset.path", help=fix))
