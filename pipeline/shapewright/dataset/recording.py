"""Turns the steps of a live env into rows that load back to the same values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shapewright.dataset.columns import key_prefix
from shapewright.dataset.rows import ABSENT_ROWS_VERSION, FORMAT_VERSION, OBS_COLUMNS, Rows
from shapewright.envs.values import Array
from shapewright.shapes.keys import following, subtree, under


def rows_of(
    steps: Mapping[str, Array], groups: Sequence[str], episode: str, start: int
) -> Iterator[Rows]:
    """Yields each group's rows, for `[time, ...]` arrays of one episode from step `start` on.

    An agent has a row where it is alive or gets a reward. Steps with nobody alive are dropped.
    """
    first_index = 0
    is_running = np.hstack([steps[f"{group}.mask"] for group in groups]).any(1, keepdims=True)
    for group in groups:
        alive = steps[f"{group}.mask"]
        has_reward = is_running & (steps[following(f"{group}.reward")][..., 0] != 0)
        seat, t = (alive | has_reward).T.nonzero()
        columns: dict[str, Any] = {}
        for column in OBS_COLUMNS:
            index, prefix = t if column == "state" else (t, seat), key_prefix(column, group)
            for name, root in ((column, prefix), (f"new_{column}", following(prefix))):
                if leaves := {key: steps[key][index] for key in steps if under(key, root)}:
                    columns[name] = subtree(leaves, root)
        columns["actions"] = steps[f"{group}.action"][t, seat]
        for name in ("reward", "terminated", "truncated"):
            columns[f"{name}s"] = steps[following(f"{group}.{name}")][t, seat, 0]
        columns |= {"t": start + t, "agent_index": first_index + seat, "seat": seat}
        columns["eps_id"] = np.full(len(t), episode)
        columns["group_size"] = np.full(len(t), alive.shape[1])
        first_index += alive.shape[1]
        version = FORMAT_VERSION
        if (is_absent := ~alive[t, seat]).any():
            columns["is_absent"], version = is_absent, ABSENT_ROWS_VERSION
        if len(t):
            yield Rows(group, columns, [(None, None)] * len(t), version)
