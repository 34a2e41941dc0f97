"""Computes a run's final results from its logged metrics."""

import re
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

Metrics = Mapping[str, float]

LAST = 10
"""How many of a run's last iterations are averaged for the final value of a training return."""
TEAM_RETURN = "team_return"
OF_EPISODES = ("return", "episode_length", TEAM_RETURN)
SAMPLED = "eval/sampled"
"""The metric that is 1 if the `eval/` metrics come from sampled actions, and 0 if from greedy."""
RETURN_WHEN = {True: "sampled_return", False: "greedy_return"}
"""The metric name of an evaluation's return: for sampled actions (True) and greedy ones (False)."""
RATES = ("win_rate", "draw_rate", "loss_rate")
"""The fractions of episodes against opponents that a learner won, drew and lost."""
FIXED = "fixed"
"""Marks the metrics of a group's agents that fixed policies play, as in `GROUP/fixed/return`."""
CURRICULUM_STAGE = "curriculum/stage"
"""The metric with the index of the stage of `env.curriculum` in which a batch was collected."""
DEFAULT_SCORES = ("eval/{}/return", "{}/return", "held_out/{}/accuracy")
"""The candidates for a run's score if `eval.score` is unset, in order. `{}` is a group's name."""


def final(
    lines: Sequence[Metrics], name: str, groups: Collection[str], infos: Collection[str] = ()
) -> float | None:
    """Returns the final value of metric `name` in a run's logged `lines`, or None if it has none.

    That is the last line's value or, for training episodes, the mean of the `LAST` lines.
    `infos` are the names in `env.metrics`, which are metrics of episodes too.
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
