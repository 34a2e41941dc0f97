"""Decides which side has won each finished episode."""

from collections.abc import Mapping

import numpy as np
import torch

from shapewright.acting.episodes import Episodes
from shapewright.acting.opponents.sides import NO_SIDE, Sides
from shapewright.backend.trace import Trace
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import ENV_DIFFERS, NO_INFO
from shapewright.envs.values import Array
from shapewright.plan import INFO_STAGE, EnvPlan
from shapewright.shapes.keys import info_key

_OUTCOME = "env.outcome"


def side_results(groups: Mapping[str, Episodes], sides: Sides, env: EnvPlan, trace: Trace) -> Array:
    """Returns `[episode, side]`: 1 for a win, 0 for a tie, -1 for a loss, or NaN for no result."""
    per_agent = {group: _scores(group, episodes, sides, env) for group, episodes in groups.items()}
    scores = side_means(per_agent, sides)
    if env.outcome is None:
        sides.are_rivals |= not np.isclose(scores, scores[:, :1]).all()
        if scores.any() and not sides.are_rivals:
            scores = scores * np.nan  # sides that have always earned the same are partners
        return results_by_return(scores)
    if not any(trace.has_observed(INFO_STAGE, info_key(group, env.outcome)) for group in groups):
        if len(scores):
            message = f"no `info` has had `{env.outcome}` so far, so no win rate is logged"
            trace.warn(NO_INFO(message, _OUTCOME, help="correct its name, or add it in a wrapper"))
        return scores * np.nan
    if sides.are_declared and len(sides) > 1 and (scores > 0).all(1).any():
        message = f"`{env.outcome}` says that every side has won the same episode"
        fix = f'give each agent its own side\'s result, in `infos[agent]["{env.outcome}"]`'
        raise Fault(ENV_DIFFERS(message, _OUTCOME, help=fix))
    took_part = side_means(
        {group: episodes.returns.numpy() for group, episodes in groups.items()}, sides
    )
    return results_by_outcome(scores, ~np.isnan(took_part))


def results_by_return(scores: Array) -> Array:
    """Maps `[episode, side]` returns to 1 for the sole best, 0 for a shared best, and else -1."""
    took_part = ~np.isnan(scores)
    best = scores.max(1, keepdims=True, initial=-np.inf, where=took_part)
    is_best = np.isclose(scores, best, rtol=1e-6, atol=1e-9)  # a mean of equal values may round
    results = np.where(is_best, is_best.sum(1, keepdims=True) == 1, -1)
    return np.where(took_part & (took_part.sum(1, keepdims=True) > 1), results, np.nan)


def results_by_outcome(outcomes: Array, took_part: Array) -> Array:
    """Maps `[episode, side]` outcomes from `info` to 1 (win), 0 (tie) or -1 (loss).

    A side without an outcome loses if another has won, and wins if all others have lost. With two
    sides, an outcome of 0 against a win is a loss, so a flag such as `battle_won` works too.
    """
    others = took_part.sum(1, keepdims=True) - 1
    have_all_lost = ((outcomes < 0).sum(1, keepdims=True) == others) & (others > 0)
    implied = np.where((outcomes > 0).any(1, keepdims=True), -1, have_all_lost)
    is_open = np.isnan(outcomes) | ((outcomes == 0) & (others == 1) & (implied < 0))
    return np.where(took_part, np.where(is_open, implied, np.sign(outcomes)), np.nan)


def side_means(per_agent: Mapping[str, Array], sides: Sides) -> Array:
    """Averages each group's `[episode, agent]` values into `[episode, side]`, ignoring NaN."""
    side_of = np.concatenate([sides.side_of[group] for group in per_agent])
    values = np.hstack(list(per_agent.values()))[:, side_of != NO_SIDE].astype(float)
    totals, counts = np.zeros((2, len(sides), len(values)))
    np.add.at(totals, side_of[side_of != NO_SIDE], np.nan_to_num(values).T)
    np.add.at(counts, side_of[side_of != NO_SIDE], ~np.isnan(values).T)
    return np.where(counts > 0, totals / counts.clip(1), np.nan).T


def _scores(group: str, episodes: Episodes, sides: Sides, env: EnvPlan) -> Array:
    """Returns the `[episode, agent]` numbers that decide wins: `env.outcome`, or else returns."""
    is_one_side = sides.splits(group) or len(set(sides.side_of[group])) == 1
    if env.outcome:  # it is the last of the infos
        is_shared = is_one_side and not episodes.infos_differ[:, -1].any()
        scores = (episodes.team_infos if is_shared else episodes.infos)[..., -1]
    else:
        is_shared = is_one_side and not (env.individual_rewards or episodes.rewards_differ.any())
        scores = episodes.team_returns if is_shared else episodes.returns
    return scores.where(~episodes.returns.isnan(), torch.nan).numpy()
