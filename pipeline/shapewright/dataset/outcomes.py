"""Derives what a file may leave out: how episodes end, and the next observations."""

import numpy as np

from shapewright.dataset.alignment import Alignment
from shapewright.dataset.metadata import UNKNOWN, RowError
from shapewright.dataset.records import Records
from shapewright.plan import DataSource


def derive_ends(alignment: Alignment, source: DataSource) -> None:
    """Applies `dataset.episode_end`, and then `env.time_limit`, to the rows' done flags."""
    frame = np.arange(len(alignment))
    step_in_episode = frame - np.maximum.accumulate(np.where(alignment.starts, frame, 0))
    for group, meta in alignment.meta.items():
        if source.episode_end:
            is_last = meta["lacks_ends"] & ~meta["truncated"]
            is_last[alignment.successive(group)[0][0]] = False
            meta[source.episode_end] |= is_last
        if limit := source.time_limit:
            (frames, rows), steps = alignment.present(group), meta["t"].copy()
            steps[rows] = np.where(steps[rows] == UNKNOWN, step_in_episode[frames], steps[rows])
            if (is_beyond := (meta["t"] == UNKNOWN) & (steps >= limit)).any():
                message = f"the episode has more steps than `env.time_limit`, which is {limit}"
                fix = "if the rows are not in the order of their steps, add the column `t`"
                raise RowError(meta[is_beyond][0], message, fix)
            is_limit = meta["terminated"] & (steps + 1 == limit)
            meta["terminated"] &= ~is_limit
            meta["truncated"] |= is_limit


def derive_next(alignment: Alignment, records: Records, source: DataSource) -> None:
    """Gives each row without `new_obs` the `obs` of its agent's next row.

    If the algorithm bootstraps, a row with no next step is `is_next_unknown`, unless terminated.
    """
    for group, meta in alignment.meta.items():
        pairs, frames = alignment.successive(group)
        lacks_next = meta["lacks_next"][pairs[0]]
        (rows, later), (frames, later_frames) = pairs[:, lacks_next], frames[:, lacks_next]
        records.set_next((group, rows), (group, later), records.obs_keys[group])
        if not source.needs_outcomes:
            continue
        if not alignment.is_by_turns:
            is_next_step = alignment.linked[frames] & (later_frames == frames + 1)
            rows = rows[is_next_step & ~meta["truncated"][rows]]
            _derive_next_state(alignment, records, group)
        meta["is_next_unknown"] = meta["lacks_next"] & ~meta["terminated"]
        meta["is_next_unknown"][rows] = False


def check_unknown_next(alignment: Alignment, records: Records) -> None:
    """Raises a RowError if the steps without a next observation cannot just be skipped."""
    message = "the column `new_obs` is missing, and "
    fix = "add the column `new_obs`, or each episode's final observation"
    for group, meta in alignment.meta.items():
        if not len(unknown := meta[meta["is_next_unknown"]]):
            continue
        # In turn-based data, the other agents' returns run through the step that would be skipped.
        if f"{group}.acting" in records.obs_keys[group]:
            message += "the agent neither terminates nor has a next row"
            raise RowError(unknown[0], message, fix)
        if alignment.is_next_unknown().mean() > 0.5:
            message += "most steps neither terminate nor are followed by their next step"
            raise RowError(unknown[0], message, fix)


def _derive_next_state(alignment: Alignment, records: Records, group: str) -> None:
    """Takes `new_state` from any row of the next frame, since the agent itself may have died."""
    frames, rows = alignment.present(group)
    is_derived = alignment.meta[group]["lacks_next"][rows] & alignment.linked[frames]
    for has_row, source in alignment.one_row_per_group(frames[is_derived] + 1):
        records.set_next((group, rows[is_derived][has_row]), source, records.state_keys)
