"""The names that other libraries give to a dataset's columns."""

import re
from collections.abc import Collection, Iterator, Mapping

from shapewright.dataset.rows import DataFile, Rows
from shapewright.diagnostics import Diagnostic, listing
from shapewright.diagnostics.run_codes import UNVERIFIED
from shapewright.plan import COLUMNS, DataSource

_ALIASES = {
    "obs": ("observations", "observation"),
    "new_obs": ("next_obs", "next_observations", "next_observation"),
    "new_state": ("next_state",),
    "new_action_mask": ("next_action_mask",),
    "actions": ("acts", "action"),
    "rewards": ("rews", "reward"),
    "dones": ("done", "episode_terminals"),
    "terminateds": ("terminated", "terminations", "termination", "terminals", "terminal"),
    "truncateds": (
        *("truncated", "truncations", "truncation", "timeouts", "timeout"),
        *("TimeLimit.truncated", "infos.TimeLimit.truncated"),
    ),
    # RLlib lacks this column. As its own alias, it is skipped by `ignore_columns: ["*"]`.
    "episode_starts": ("episode_starts", "episode_start"),
    "eps_id": ("episode_id", "episode_ids", "episode_index", "episode", "traj_id"),
}
"""Other names that a file may use for each of our column names, in order of preference."""

_FLAGS = ("terminateds", "truncateds", "dones", "episode_starts")
_EPISODE = r"(ep|eps|episodes?|traj|trajectory|rollout|env)"
_LOOKALIKES = {
    "truncateds": re.compile(
        r"(^|_)(dones?|term(s|inals?|ateds?|inateds?|inations?)?|trunc(s|ateds?|ations?)?"
        r"|timed?_?outs?|time_?limits?(_reached)?|resets?|discounts?|step_types?|game_over)"
        r"(_(flags?|masks?|float))?$"
        rf"|^(is_|new_|{_EPISODE}_)?(firsts?|lasts?|starts?|begins?|ends?|ended|over|finished)"
        r"(_(flags?|steps?|of_episode))?$|^(bad_)?masks$|^(new|end_of)_episode$"
    ),
    "eps_id": re.compile(rf"^{_EPISODE}(_(ids?|idx|index|num(ber)?|len(gth)?s?))?$|^lengths$"),
    "new_obs": re.compile(
        r"^(next|new)_(s|o|obs\w*|states?)$|^(s|o|obs\w*|states?)_?(next|new|tp1|prime|2)$"
    ),
}
"""Patterns for column names that suggest an episode flag, episode id or next observation."""


def candidates(source: DataSource, unneeded: Collection[str]) -> dict[str, list[str]]:
    """Maps each of our columns, such as `actions`, to the names that a file may use, best first."""
    taken = {*source.columns.values(), *source.ignore_columns}
    result = {}
    for column in COLUMNS:
        aliases = _ALIASES.get(column, ())
        names = [] if column in aliases else [column]
        if "*" not in source.ignore_columns:
            names += aliases
        if column in source.columns:
            result[column] = [source.columns[column]]
        elif column not in unneeded:
            result[column] = [name for name in names if name not in taken]
    return result


def check_unread(
    file: DataFile, rows: Rows, matched: Mapping[str, str], source: DataSource
) -> Iterator[Diagnostic]:
    """Yields an error or a warning for each unread column with a name like `done` or `next_obs`."""
    if "*" in file.ignored:
        return
    known = {name.replace("/", ".") for name in (*matched.values(), *file.ignored)}
    for name in rows.names:
        dotted = name.replace("/", ".")
        if dotted in known or dotted.partition(".")[0] in known:
            continue
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower().strip("_")
        column = next((c for c, pattern in _LOOKALIKES.items() if pattern.search(words)), "")
        is_flag = column == "truncateds"
        is_needed = column == "eps_id" or (column == "new_obs" and source.needs_outcomes)
        if not (is_flag or (is_needed and column not in matched)):
            continue
        meaning, targets = ("an episode flag", _FLAGS) if is_flag else (f"`{column}`", (column,))
        message = f"the column `{name}` looks like {meaning}, but is not read"
        keys = listing((f"dataset.columns.{target}" for target in targets), "or")
        fix = f"name it in {keys}; or list it in `dataset.ignore_columns`"
        if is_flag and len(matched.keys() & _FLAGS[:3]) > 1:  # both kinds of ending are known
            yield UNVERIFIED(message, "dataset.path", help=fix)
        else:
            yield from file.mismatch(message, rows.places[0][:1], fix).diagnostics
