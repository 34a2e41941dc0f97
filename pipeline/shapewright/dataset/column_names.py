"""The names that other libraries give to a dataset's columns."""

import re
from collections.abc import Collection, Iterable, Iterator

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
    "episode_starts": ("episode_starts", "episode_start"),
    "eps_id": ("episode_id", "episode_ids", "episode_index", "episode", "traj_id"),
}
"""A column that RLlib lacks is listed as its own alias, so `ignore_columns: ["*"]` skips it."""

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
"""Snake-case names that suggest an episode flag, an episode id or a next observation."""


def candidates(source: DataSource, unneeded: Collection[str]) -> dict[str, list[str]]:
    """Returns the names to look for in a file for each standard column, in order of preference."""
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


def lookalikes(
    names: Iterable[str], used: Collection[str], ignored: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yields `(name, column)` for each unread name that resembles a standard column."""
    if "*" in ignored:
        return
    known = {name.replace("/", ".") for name in (*used, *ignored)}
    for name in names:
        dotted = name.replace("/", ".")
        if dotted in known or dotted.partition(".")[0] in known:
            continue
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower().strip("_")
        for column, pattern in _LOOKALIKES.items():
            if pattern.search(words):
                yield name, column
                break
