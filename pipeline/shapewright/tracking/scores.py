"""A run's final figures, from its metrics."""

import re
from collections.abc import Collection, Sequence
from statistics import fmean

from shapewright.tracking.sink import Metrics

LAST = 10
"""A final figure of training episodes is the mean over this many iterations."""
TEAM_RETURN = "team_return"
OF_EPISODES = ("return", "episode_length", TEAM_RETURN)
SAMPLED = "eval/sampled"
"""1 if the `eval/` metrics are those of sampled actions, and 0 if they are those of greedy ones."""
RETURN_WHEN = {True: "sampled_return", False: "greedy_return"}
"""The name of an evaluation's return, by whether its actions were sampled."""
RATES = ("win_rate", "draw_rate", "loss_rate")
"""The shares of its episodes against rivals that a learner has won, drawn and lost."""
FIXED = "fixed"
"""After the name of a group in which a learner plays too, it marks the fixed players' metrics."""
DEFAULT_SCORES = ("eval/{}/return", "{}/return", "held_out/{}/accuracy")
"""Without `eval.score`, the score is the groups' mean of the first of these that all have."""


def final(
    lines: Sequence[Metrics], name: str, groups: Collection[str], infos: Collection[str] = ()
) -> float | None:
    """Returns a metric's final figure. `infos` are the names in `env.metrics`.

    All but those of training episodes are the last iteration's: no earlier evaluation stands in.
    """
    group, _, figure = name.partition("/")
    figure = figure.removeprefix(f"{FIXED}/")
    is_played = figure in (*OF_EPISODES, *RATES, *infos) or re.fullmatch(
        r"agent_\d+/return", figure
    )
    count = LAST if group in groups and is_played else 1
    values = [line[name] for line in lines[-count:] if name in line]
    ended = [line for line in lines[-count:] if name.replace(TEAM_RETURN, "return") in line]
    if figure == TEAM_RETURN and len(values) < len(ended):
        return None  # the group's rewards have turned out not to be shared
    return fmean(values) if values else None
