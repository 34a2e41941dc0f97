"""Decides which side has won each finished episode."""

from collections.abc import Mapping

import numpy as np
import torch

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS, NO_INFO
from shapewright.plan import INFO_STAGE, EnvPlan
from shapewright.runtime.opponents.sides import NO_SIDE, Sides, results
from shapewright.runtime.rollout.episodes import Episodes
from shapewright.runtime.trace import Trace
from shapewright.shapes.keys import info_key
from shapewright.simulation.values import Array

_OUTCOME = "env.outcome"


def side_results(groups: Mapping[str, Episodes], sides: Sides, env: EnvPlan, trace: Trace) -> Array:
    """Returns `[episode, side]`: 1 for a win, 0 for a draw, -1 for a loss, or NaN for no result."""
    per_agent = {group: _scores(group, own, sides, env) for group, own in groups.items()}
    scores = side_means(per_agent, sides)
    if env.outcome is None:
        is_tied = np.isclose(scores, scores[:, :1]).all()
        if is_tied and scores.any() and not sides.are_declared:
            scores = scores * np.nan  # sides that always earn the same are partners
        return results(scores, from_info=False)
    if not any(trace.has_observed(INFO_STAGE, info_key(group, env.outcome)) for group in groups):
        if len(scores):
            message = f"no `info` has had `{env.outcome}` so far, so no win rate is logged"
            trace.warn(NO_INFO(message, _OUTCOME, help="correct its name, or add it in a wrapper"))
        return scores * np.nan
    if sides.are_declared and len(sides) > 1 and (scores > 0).all(1).any():
        message = f"`{env.outcome}` says that every side has won the same episode"
        fix = f'give each agent its own side\'s result, in `infos[agent]["{env.outcome}"]`'
        raise Fault(ENV_DIFFERS(message, _OUTCOME, help=fix))
    return results(scores, from_info=True)


def side_means(per_agent: Mapping[str, Array], sides: Sides) -> Array:
    """Averages each group's `[episode, agent]` values into `[episode, side]`, ignoring NaN."""
    side_of = np.concatenate([sides.side_of[group] for group in per_agent])
    values = np.hstack(list(per_agent.values()))[:, side_of != NO_SIDE].astype(float)
    totals, counts = np.zeros((2, len(sides), len(values)))
    np.add.at(totals, side_of[side_of != NO_SIDE], np.nan_to_num(values).T)
    np.add.at(counts, side_of[side_of != NO_SIDE], ~np.isnan(values).T)
    return np.where(counts > 0, totals / counts.clip(1), np.nan).T


def _scores(group: str, episodes: Episodes, sides: Sides, env: EnvPlan) -> Array:
    """Returns each agent's outcome or return. Its team's value counts where they share one."""
    is_one_side = sides.are_declared or len(set(sides.side_of[group])) == 1
    if env.outcome:  # it is the last of the infos, and an episode without it is a draw
        is_shared = is_one_side and not episodes.infos_differ[:, -1].any()
        scores = (episodes.team_infos if is_shared else episodes.infos)[..., -1]
        has_result = ~scores.isnan().all(1, keepdim=True)
        scores = scores.where(has_result, 0) if is_one_side else scores.nan_to_num()
    else:
        is_shared = is_one_side and not episodes.rewards_differ.any()
        scores = episodes.team_returns if is_shared else episodes.returns
    return scores.where(~episodes.returns.isnan(), torch.nan).numpy()
