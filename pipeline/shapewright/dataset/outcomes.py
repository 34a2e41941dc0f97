"""Works out what rows leave unsaid: how their episodes end, and their next observations."""

import numpy as np

from shapewright.dataset.alignment import Alignment
from shapewright.dataset.marks import UNKNOWN, Blame
from shapewright.dataset.records import Records
from shapewright.plan import DataSource

GIVE_NEXT = "add the column `new_obs`, or each episode's final observation"


def settle_ends(alignment: Alignment, source: DataSource, blame: Blame) -> None:
    """Applies `dataset.episode_end`, and then `env.time_limit`, to the rows' flags."""
    for group, marks in alignment.marks.items():
        if source.episode_end:
            is_last = marks["lacks_ends"] & ~marks["truncated"]
            is_last[alignment.successive(group)[0][0]] = False
            marks[source.episode_end] |= is_last
        if limit := source.time_limit:
            steps, table = marks["t"].copy(), alignment.rows[group]
            frames = np.arange(len(alignment))
            counted = frames - np.maximum.accumulate(frames * alignment.starts)
            steps[table[table >= 0]] = counted[(table >= 0).nonzero()[0]]
            if (is_beyond := (marks["t"] == UNKNOWN) & (steps >= limit)).any():
                message = f"the episode has more steps than `env.time_limit`, which is {limit}"
                fix = "if the rows are not in the order of their steps, add the column `t`"
                raise blame(marks[is_beyond][0], message, fix)
            steps = np.where(marks["t"] == UNKNOWN, steps, marks["t"])
            is_limit = marks["terminated"] & (steps + 1 == limit)
            marks["terminated"] &= ~is_limit
            marks["truncated"] |= is_limit


def derive_next(alignment: Alignment, records: Records, source: DataSource) -> None:
    """Gives a row without `new_obs` the `obs` of its agent's next row.

    A terminated row needs none. If the algorithm bootstraps, any other row that is not followed by
    its next step is flagged `is_next_unknown`.
    """
    for group, marks in alignment.marks.items():
        pairs, frames = alignment.successive(group)
        lacks_next = marks["lacks_next"][pairs[0]]
        (rows, later), (frames, later_frames) = pairs[:, lacks_next], frames[:, lacks_next]
        records.continue_with((group, rows), (group, later), records.carried[group])
        if not source.needs_outcomes:
            continue
        if not alignment.is_by_turns:
            is_next_step = alignment.linked[frames] & (later_frames == frames + 1)
            rows = rows[is_next_step & ~marks["truncated"][rows]]
            _derive_state(alignment, records, group)
        marks["is_next_unknown"] = marks["lacks_next"] & ~marks["terminated"]
        marks["is_next_unknown"][rows] = False


def refuse_unknown_next(alignment: Alignment, records: Records, blame: Blame) -> None:
    """Refuses data that cannot be learnt from by skipping the steps with no next observation."""
    for group, marks in alignment.marks.items():
        if not len(unknown := marks[marks["is_next_unknown"]]):
            continue
        message = "the column `new_obs` is missing, and "
        # In turn-based data, the other agents' returns run through the step that would be skipped.
        if f"{group}.acting" in records.carried[group]:
            message += "the agent neither terminates nor has a next row"
            raise blame(unknown[0], message, GIVE_NEXT)
        if alignment.is_next_unknown().mean() > 0.5:
            message += "most steps neither terminate nor are followed by their next step"
            raise blame(unknown[0], message, GIVE_NEXT)


def _derive_state(alignment: Alignment, records: Records, group: str) -> None:
    """Takes `new_state` from any row of the next frame, since the agent itself may have died."""
    table = alignment.rows[group]
    frames, rows = (table >= 0).nonzero()[0], table[table >= 0]
    is_derived = alignment.marks[group]["lacks_next"][rows] & alignment.linked[frames]
    frames, rows = frames[is_derived], rows[is_derived]
    for other, other_table in alignment.rows.items():
        later = other_table.max(1)[frames + 1]
        records.continue_with((group, rows[later >= 0]), (other, later[later >= 0]), records.state)
