"""Plays every pairing of some policies, from every side."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from shapewright.acting.episodes import Episodes
from shapewright.acting.evaluation import held_out_seed, play_episodes, warn_of_cut_episodes
from shapewright.acting.opponents.assignments import Opponents
from shapewright.acting.opponents.players import Assigned, FixedPolicy
from shapewright.acting.policy import RunPolicy
from shapewright.acting.wins import side_results
from shapewright.backend import randomness
from shapewright.backend.trace import Trace
from shapewright.diagnostics.record import Warn
from shapewright.envs.values import Array
from shapewright.plan import Plan
from shapewright.tracking import Sink

Entrant = Mapping[str, FixedPolicy]
"""A player in a match, as a policy for each group that it can play."""


class Games(NamedTuple):
    """A match's episodes with policy number `player` on `side`, and `opponent` on other sides."""

    player: int
    opponent: int
    side: int
    returns: Array
    """`[episode, 3]`: the mean return of the player's agents, of the opponent's, and of both."""
    outcomes: Array
    """`[episode, 3]`: a one-hot of whether the player won, tied or lost."""


def play_all(
    plan: Plan, opponents: Opponents, entrants: Sequence[Entrant], episodes: int, warn: Warn
) -> Iterator[Games]:
    """Plays each ordered pair of entrants on each side, if they have policies for its groups.

    The seed depends only on the side, so all pairings play the same episodes.
    """
    assert plan.env is not None
    trace, sides = Trace(plan, Sink(), warn), opponents.open_sides

    def play(assigned: Sequence[Assigned], side: int) -> dict[str, Episodes]:
        assignment = opponents.assignment(lambda episodes: assigned)
        seed = held_out_seed(randomness.derive_seed(plan.seed, side))
        result = play_episodes(RunPolicy(plan, {}), (), assignment, trace, episodes, seed)
        warn_of_cut_episodes(plan, result.cut, episodes, trace.warn)
        return result.groups

    mirrored: dict[tuple[int, int, int], dict[str, Episodes]] = {}
    for player, opponent, side in product(*[range(len(entrants))] * 2, range(len(sides))):
        home, away = sides.agents_on(np.array([side])), sides.agents_not_on(np.array([side]))
        needed = [
            (entrants[entrant].get(group), agents)
            for entrant, masks in ((player, home), (opponent, away))
            for group, agents in masks.items()
            if agents.any()
        ]
        assigned = [(policy, agents) for policy, agents in needed if policy]
        if len(assigned) < len(needed):
            continue
        groups = mirrored.pop((player, opponent, side), None) or play(assigned, side)
        if len(sides) == 2 and player < opponent:  # the same games, from the other side
            mirrored[opponent, player, 1 - side] = groups
        both = {group: home[group] | away[group] for group in home}
        returns = np.stack([_mean_return(groups, masks) for masks in (home, away, both)], 1)
        results = side_results(groups, opponents.sides, plan.env, trace)
        result = results[:, opponents.sides.names.index(sides.names[side])]
        if (is_game := ~np.isnan(returns).any(1) & ~np.isnan(result)).any():
            outcomes = result[is_game, None] == (1, 0, -1)
            yield Games(player, opponent, side, returns[is_game], outcomes)


def _mean_return(groups: Mapping[str, Episodes], masks: Mapping[str, Array]) -> Array:
    """Returns each episode's mean return over the masked agents, or NaN if none took part."""
    returns = [groups[g].returns.where(torch.from_numpy(m), torch.nan) for g, m in masks.items()]
    return torch.cat(returns, 1).nanmean(1).numpy()
