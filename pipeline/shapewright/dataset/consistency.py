"""Compares dataset rows across steps and agents, to fill in omitted values and find errors."""

from collections.abc import Iterator, Mapping

import numpy as np

from shapewright.dataset.alignment import Alignment
from shapewright.dataset.records import UNKNOWN, Records, RowError, Selection, equal_rows, is_done
from shapewright.dataset.rows import key_prefix
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import ROWS_DIFFER, UNVERIFIED
from shapewright.envs.values import Array, Column
from shapewright.plan import DataSource
from shapewright.shapes import Specs
from shapewright.shapes.keys import following, group_of, is_observation, under

_STATE_HELP = "`~specs.state` drops the state, and what only one agent sees belongs in its `obs`"
_MIN_MISMATCHES = 3  # fewer say nothing about a whole column


def derive_ends(alignment: Alignment, source: DataSource) -> None:
    """Sets the rows' `terminated` and `truncated` flags in place, where the config implies them.

    `dataset.episode_end` names the flag for an agent's last row in a file without such flags.
    A termination at step `env.time_limit` becomes a truncation.
    """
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
    """Gives each row without `new_obs` its agent's next `obs`, or marks it `is_next_unknown`."""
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
    """Raises a RowError if next observations are missing in most steps, or in turn-based data."""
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
    """Fills in a missing `new_state` with the `state` of any agent's row in the next frame."""
    frames, rows = alignment.present(group)
    is_derived = alignment.meta[group]["lacks_next"][rows] & alignment.linked[frames]
    for has_row, source in alignment.one_row_per_group(frames[is_derived] + 1):
        records.set_next((group, rows[is_derived][has_row]), source, records.state_keys)


def check_states(alignment: Alignment, records: Records) -> None:
    """Raises a RowError if the rows of one frame differ in `state` or `new_state`."""
    for column, prefix in (("state", ""), ("new_state", following(""))):
        keys = {prefix + key: prefix + key for key in records.state_keys}
        for group, meta in alignment.meta.items():
            frames, rows = alignment.present(group)
            wrong = ~_equals_frames(alignment, records, (group, rows), frames, keys)
            if wrong.any() and not (prefix and meta["lacks_next"].any()):
                message = f"`{column}` differs from that of another agent's row at the same step"
                raise RowError(meta[rows[wrong].min()], message, _STATE_HELP)


def check_turns(alignment: Alignment, records: Records) -> None:
    """Raises a RowError if a turn-based row's `new_obs` or `new_state` contradicts a later row."""
    for group, meta in alignment.meta.items():
        (rows, later), (frames, _) = alignment.successive(group)
        if (wrong := ~_obs_continues(records, group, rows, later)).any():
            message = "`new_obs`, or its mask, is not what the agent sees in its next row"
            fix = "with only the mover's rows, each must end at its agent's next turn"
            raise RowError(meta[rows[wrong].min()], message, fix)
        keys = {following(key): key for key in records.state_keys}
        is_valid = records.continues(group, rows, later, records.state_keys)
        is_valid |= _equals_frames(alignment, records, (group, rows), frames + 1, keys)
        if not is_valid.all():
            message = "`new_state` is the `state` of neither the next move nor the agent's next row"
            raise RowError(meta[rows[~is_valid].min()], message, _STATE_HELP)


def check_padding(alignment: Alignment, records: Records, specs: Specs) -> None:
    """Raises a RowError if a row's action or observation uses entries in its agent's padding."""
    for key, spec in specs.items():
        if not (spec.is_index or is_observation(key)):
            continue
        group = str(group_of(key))
        for seat, size in enumerate(spec.agent_sizes):
            rows = (column := alignment.rows[group][:, seat])[column >= 0]
            blank = Column(key, spec.over()).blank
            for part in records.chunks(len(rows)):
                values = records.take(group, rows[part])[key]
                if spec.is_index:
                    fits = values < spec.start + size
                else:
                    fits = equal_rows(values[..., size:], blank[None, ..., size:])
                if not fits.all():
                    message = f"`{key}` has values beyond its agent's size, which is {size}"
                    fix = "fix `agent_sizes`, or pad the data as a live env's would be"
                    raise RowError(alignment.meta[group][rows[part][~fits][0]], message, fix)


def check_continuity(
    alignment: Alignment, records: Records, source: DataSource
) -> Iterator[Diagnostic]:
    """Checks that each `new_obs` is the next step's `obs`, and likewise for states and masks.

    Raises a RowError if it never is, or always comes from a wrong step. Yields a warning instead
    if it never is, but the rows have no `t`, `eps_id` or start flag and so may be shuffled.
    """
    columns = ("obs", "state", "action_mask") if source.needs_outcomes else ("obs",)
    for group, meta in alignment.meta.items():
        (rows, later), (frames, later_frames) = alignment.successive(group)
        is_step = alignment.linked[frames] & (later_frames == frames + 1)
        is_step &= ~(is_done(meta) | meta["lacks_next"])[rows]
        rows, later = rows[is_step], later[is_step]
        successor, files = np.full(len(meta), -1), meta["file"][rows]
        successor[rows] = later
        is_ordered = (meta["t"] != UNKNOWN) | meta["has_id"] | meta["episode_starts"].any()
        for column in columns:
            keys = [key for key in records.obs_keys[group] if under(key, key_prefix(column, group))]
            differs = ~records.continues(group, rows, later, keys)
            for file in np.flatnonzero(np.bincount(files, differs) >= _MIN_MISMATCHES):
                in_file = files == file
                shift = _find_shift(records, group, rows[in_file], successor, keys)
                if not (shift or differs[in_file].all()):
                    continue
                row = rows[in_file & differs][0]
                finding = f"always the `{column}` of {shift}, and not" if shift else "never"
                message = f"`new_{column}` is {finding} the next row's `{column}`"
                if shift or is_ordered[row]:
                    fix = (
                        "the columns seem to be shifted or swapped, so correct the file; if the "
                        "rows are independent transitions, set `dataset.check_continuity: false`"
                    )
                    raise RowError(meta[row], message, fix)
                fix = "if the rows were shuffled, set `dataset.check_continuity: false`"
                message += ", so the rows are read as independent transitions"
                yield UNVERIFIED(message, "dataset.path", help=fix)


def _find_shift(
    records: Records, group: str, rows: Array, successor: Array, keys: list[str]
) -> str | None:
    """If `new_obs` always repeats a wrong row's `obs`, names that row: "the previous row"."""
    later = successor[rows]
    has_third = successor[later] >= 0
    for name, left, right in (
        ("the same row", rows, rows),
        ("the previous row", later, rows),
        ("the row after the next", rows[has_third], successor[later[has_third]]),
    ):
        if len(left) >= _MIN_MISMATCHES and records.continues(group, left, right, keys).all():
            return name
    return None


def check_undeclared_turns(alignment: Alignment, records: Records) -> Iterator[Diagnostic]:
    """Yields a warning, or raises, if agents seem to take turns but `env.turn_based` is not set."""
    segment = np.r_[0, (~alignment.linked).cumsum()]
    for group, meta in alignment.meta.items():
        (rows, later), (frames, later_frames) = alignment.successive(group)
        waits = (later_frames > frames + 1) & (segment[frames] == segment[later_frames])
        waits &= ~is_done(meta)[rows]
        if _obs_continues(records, group, rows[waits], later[waits]).any():
            message = f"agents of `{group}` seem to take turns, and count as dead while they wait"
            fix = "set `env.turn_based: true`, and give only the mover's rows or all with `acting`"
            if meta["is_next_unknown"][rows[waits]].any():
                raise Fault(ROWS_DIFFER(message, "dataset.path", help=fix))
            yield UNVERIFIED(message, "dataset.path", help=fix)
            return


def _obs_continues(records: Records, group: str, rows: Array, later: Array) -> Array:
    """Returns whether row `rows[i]` ends with the observation and mask that start `later[i]`."""
    keys = [key for key in records.obs_keys[group] if group_of(key) and key != f"{group}.acting"]
    return records.continues(group, rows, later, keys)


def _equals_frames(
    alignment: Alignment, records: Records, left: Selection, frames: Array, keys: Mapping[str, str]
) -> Array:
    """Returns whether each row in `left` matches its frame's rows. `keys` pairs the fields."""
    (group, rows), result = left, np.ones(len(frames), bool)
    for has_row, right in alignment.one_row_per_group(frames):
        result[has_row] &= records.equal((group, rows[has_row]), right, keys)
    return result
