"""Checks what shows only once rows have their frames and seats: that their values agree."""

from collections.abc import Iterator

import numpy as np

from shapewright.dataset.alignment import Alignment
from shapewright.dataset.columns import root_of
from shapewright.dataset.marks import UNKNOWN, Blame
from shapewright.dataset.records import Records, chunked, same
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.data_codes import ROWS_DIFFER, UNVERIFIED
from shapewright.envs.values import Array, Column
from shapewright.plan import DataSource
from shapewright.shapes import Specs
from shapewright.shapes.keys import following, group_of, is_observation, under

_NO_STATE = "`~specs.state` drops the state, and what only one agent sees belongs in its `obs`"
_FEWEST_MISMATCHES = 3
"""Fewer mismatches than this say nothing about a whole column."""


def refuse_unlike_states(alignment: Alignment, records: Records, blame: Blame) -> None:
    """Refuses a frame whose rows differ in their `state` or their `new_state`."""
    for column, moved in (("state", str), ("new_state", following)) if records.state else ():
        keys = [(moved(key), moved(key)) for key in records.state]
        for group, table in alignment.rows.items():
            frames, rows = (table >= 0).nonzero()[0], table[table >= 0]
            wrong = ~_agrees_with_frames(alignment, records, group, rows, frames, keys)
            if wrong.any() and not (
                moved is following and alignment.marks[group]["lacks_next"].any()
            ):
                message = f"`{column}` differs from that of another agent's row at the same step"
                raise blame(alignment.marks[group][rows[wrong].min()], message, _NO_STATE)


def refuse_broken_turns(alignment: Alignment, records: Records, blame: Blame) -> None:
    """Refuses a mover's row that does not end where the same agent's next row begins.

    Its `new_state` may also be the state right after its move.
    """
    for group, marks in alignment.marks.items():
        (rows, later), (frames, _) = alignment.successive(group)
        if (wrong := ~_resumes(records, group, rows, later)).any():
            message = "`new_obs`, or its mask, is not what the agent sees in its next row"
            fix = "with only the mover's rows, each must end at its agent's next turn"
            raise blame(marks[rows[wrong].min()], message, fix)
        keys = [(following(key), key) for key in records.state]
        is_kept = records.agree((group, rows), (group, later), keys)
        is_kept |= _agrees_with_frames(alignment, records, group, rows, frames + 1, keys)
        if not is_kept.all():
            message = "`new_state` is the `state` of neither the next move nor the agent's next row"
            raise blame(marks[rows[~is_kept].min()], message, _NO_STATE)


def refuse_filled_padding(
    alignment: Alignment, records: Records, specs: Specs, blame: Blame
) -> None:
    """Refuses a row with a class, or an observed number, that `agent_sizes` denies its agent."""
    for key, spec in specs.items():
        group = str(group_of(key))
        is_checked = spec.is_index or is_observation(key)
        for seat, size in enumerate(spec.agent_sizes if is_checked else ()):
            rows = (column := alignment.rows[group][:, seat])[column >= 0]
            blank = Column(key, spec.over()).blank
            for part in chunked(len(rows), records.bytes):
                values = records(group, rows[part])[key]
                if spec.is_index:
                    fits = values < spec.start + size
                else:
                    fits = same(values[..., size:], blank[None, ..., size:])
                if not fits.all():
                    message = f"`{key}` has values beyond its agent's size, which is {size}"
                    fix = "mend `agent_sizes`, or pad the data as a live env's would be"
                    raise blame(alignment.marks[group][rows[part][~fits][0]], message, fix)


def shifted_columns(
    alignment: Alignment, records: Records, source: DataSource, blame: Blame
) -> Iterator[Diagnostic]:
    """Raises a Fault for a file whose `new_obs`, or another `new_` column, is not the next step's.

    Rows with no `t`, id or start flag may have been shuffled, and then need not follow each other.
    Unless they show a shift, they get a warning.
    """
    columns = ("obs", "state", "action_mask") if source.needs_outcomes else ("obs",)
    for group, marks in alignment.marks.items():
        (rows, later), (frames, later_frames) = alignment.successive(group)
        is_done = marks["terminated"] | marks["truncated"]
        is_step = alignment.linked[frames] & (later_frames == frames + 1)
        is_step &= ~(is_done | marks["lacks_next"])[rows]
        rows, later = rows[is_step], later[is_step]
        successor, files = np.full(len(marks), -1), marks["file"][rows]
        successor[rows] = later
        is_ordered = (marks["t"] != UNKNOWN) | marks["has_id"] | marks["is_start"].any()
        for column in columns:
            carried = [key for key in records.carried[group] if under(key, root_of(column, group))]
            keys = [(following(key), key) for key in carried]
            differs = ~records.agree((group, rows), (group, later), keys)
            for file in np.flatnonzero(np.bincount(files, differs) >= _FEWEST_MISMATCHES):
                in_file = files == file
                shift = _shift(records, group, rows[in_file], successor, keys)
                if not (shift or differs[in_file].all()):
                    continue
                row = rows[in_file & differs][0]
                found = f"always the `{column}` of {shift}, and not" if shift else "never"
                message = f"`new_{column}` is {found} the next row's `{column}`"
                if shift or is_ordered[row]:
                    fix = (
                        "the columns seem to be shifted or swapped, so correct the file; if the "
                        "rows are independent transitions, set `dataset.check_continuity: false`"
                    )
                    raise blame(marks[row], message, fix)
                fix = "if the rows were shuffled, set `dataset.check_continuity: false`"
                message += ", so the rows are read as independent transitions"
                yield UNVERIFIED(message, "dataset.path", help=fix)


def _shift(
    records: Records, group: str, rows: Array, successor: Array, keys: list[tuple[str, str]]
) -> str | None:
    """Returns the row near each of `rows` that its `next` keys always equal, if there is one."""
    later = successor[rows]
    has_third = successor[later] >= 0
    for name, ours, theirs in (
        ("the same row", rows, rows),
        ("the previous row", later, rows),
        ("the row after the next", rows[has_third], successor[later[has_third]]),
    ):
        if (
            len(ours) >= _FEWEST_MISMATCHES
            and records.agree((group, ours), (group, theirs), keys).all()
        ):
            return name
    return None


def undeclared_turns(alignment: Alignment, records: Records) -> Iterator[Diagnostic]:
    """Yields a warning if an agent that is not done skips steps, and goes on where it left off.

    Raises a Fault instead if those rows would be skipped, for lack of a next observation.
    """
    stretch = np.r_[0, (~alignment.linked).cumsum()]
    for group, marks in alignment.marks.items():
        (rows, later), (left, back) = alignment.successive(group)
        is_done = marks["terminated"][rows] | marks["truncated"][rows]
        waits = (back > left + 1) & (stretch[left] == stretch[back]) & ~is_done
        if _resumes(records, group, rows[waits], later[waits]).any():
            message = f"agents of `{group}` seem to take turns, and count as dead while they wait"
            fix = "set `env.turn_based: true`, and give only the mover's rows or all with `acting`"
            if marks["is_next_unknown"][rows[waits]].any():
                raise Fault(ROWS_DIFFER(message, "dataset.path", help=fix))
            yield UNVERIFIED(message, "dataset.path", help=fix)
            return


def _resumes(records: Records, group: str, rows: Array, later: Array) -> Array:
    """Returns whether the `later` records begin with what the agent saw at the end of `rows`."""
    seen = [key for key in records.carried[group] if group_of(key) and key != f"{group}.acting"]
    return records.agree((group, rows), (group, later), [(following(key), key) for key in seen])


def _agrees_with_frames(
    alignment: Alignment,
    records: Records,
    group: str,
    rows: Array,
    frames: Array,
    keys: list[tuple[str, str]],
) -> Array:
    """Returns whether each record agrees with one record of every group in the given frame."""
    result = np.ones(len(rows), bool)
    for other, table in alignment.rows.items():
        theirs = table.max(1)[frames]
        has = theirs >= 0
        result[has] &= records.agree((group, rows[has]), (other, theirs[has]), keys)
    return result
