"""Computes a run's final results from its logged metrics."""

import re
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

Metrics = Mapping[str, float]

LAST = 10
"""The number of last iterations over which a training-episode metric is averaged."""
TEAM_RETURN = "team_return"
OF_EPISODES = ("return", "episode_length", TEAM_RETURN)
SAMPLED = "eval/sampled"
"""The metric that is 1 if the `eval/` metrics come from sampled actions, and 0 if from greedy."""
RETURN_WHEN = {True: "sampled_return", False: "greedy_return"}
"""The name of an evaluation's return, by whether its actions were sampled."""
RATES = ("win_rate", "draw_rate", "loss_rate")
"""The fractions of episodes against opponents that a learner won, drew and lost."""
FIXED = "fixed"
"""The name segment, as in `GROUP/fixed/return`, for the fixed policies in a learner's group."""
DEFAULT_SCORES = ("eval/{}/return", "{}/return", "held_out/{}/accuracy")
"""Without `eval.score`, the score is the mean over groups of the first metric that all have."""


def final(
    lines: Sequence[Metrics], name: str, groups: Collection[str], infos: Collection[str] = ()
) -> float | None:
    """Returns a metric's final value, or None. `infos` are the names in `env.metrics`.

    Training-episode metrics average the `LAST` iterations. All others use only the last iteration.
    """
    group, _, metric = name.partition("/")
    metric = metric.removeprefix(f"{FIXED}/")
    is_agent_return = re.fullmatch(r"agent_\d+/return", metric)
    is_episodic = is_agent_return or metric in (*OF_EPISODES, *RATES, *infos)
    recent = lines[-LAST:] if group in groups and is_episodic else lines[-1:]
    values = [line[name] for line in recent if name in line]
    ended = [line for line in recent if name.replace(TEAM_RETURN, "return") in line]
    if metric == TEAM_RETURN and len(values) < len(ended):
        return None  # the group's rewards turned out not to be shared
    return fmean(values) if values else None
