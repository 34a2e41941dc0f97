"""Checks what shows only once rows have their frames and seats: that their values agree."""

from collections.abc import Iterator

import numpy as np

from shapewright.dataset.alignment import Alignment
from shapewright.dataset.marks import Blame
from shapewright.dataset.records import Records, chunked, same
from shapewright.diagnostics import Diagnostic
from shapewright.diagnostics.data_codes import UNVERIFIED
from shapewright.shapes import Specs
from shapewright.shapes.keys import following, group_of, is_observation
from shapewright.simulation.values import Array, Column

_NO_STATE = "`~specs.state` drops the state, and what only one agent sees belongs in its `obs`"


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


def undeclared_turns(alignment: Alignment, records: Records) -> Iterator[Diagnostic]:
    """Yields a warning if an agent that is not done skips steps, and goes on where it left off."""
    stretch = np.r_[0, (~alignment.linked).cumsum()]
    for group, marks in alignment.marks.items():
        (rows, later), (left, back) = alignment.successive(group)
        is_done = marks["terminated"][rows] | marks["truncated"][rows]
        waits = (back > left + 1) & (stretch[left] == stretch[back]) & ~is_done
        if _resumes(records, group, rows[waits], later[waits]).any():
            message = f"agents of `{group}` seem to take turns, and count as dead while they wait"
            fix = "set `env.turn_based: true`, and give only the mover's rows or all with `acting`"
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
