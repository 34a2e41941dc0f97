"""Plays every pairing of some policies from every side."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from shapewright.acting.episodes import Episodes
from shapewright.acting.evaluation import chosen_seed, play_episodes, warn_of_cut_episodes
from shapewright.acting.multi_agent import MultiAgentPolicy
from shapewright.acting.opponents.lineup import FixedPolicy, Seated
from shapewright.acting.opponents.seatings import Opponents
from shapewright.acting.transforms import Preprocessor
from shapewright.acting.wins import side_results
from shapewright.backend import randomness
from shapewright.backend.trace import Trace
from shapewright.diagnostics.record import Warn
from shapewright.envs.values import Array
from shapewright.plan import Plan
from shapewright.tracking import Sink

Entrant = Mapping[str, FixedPolicy]
"""A policy for each group that it can play."""


class Games(NamedTuple):
    """The episodes in which one entrant has played a side, and another all other sides."""

    player: int
    opponent: int
    side: int
    returns: Array
    """`[episode, 3]`: the mean over the player's agents, the opponent's, and both's."""
    outcomes: Array
    """`[episode, 3]`: flags for the player's win, a draw and its loss."""


def play_all(
    plan: Plan, opponents: Opponents, entrants: Sequence[Entrant], episodes: int, warn: Warn
) -> Iterator[Games]:
    """Yields the games of each pairing that can fill the sides, beside the Plan's fixed players.

    All pairings have the same seeds, and each side has its own.
    """
    assert plan.env is not None
    nobody = MultiAgentPolicy(plan, {}, Preprocessor((), torch.device("cpu")))
    nobody.trace = Trace(plan, Sink(), warn)
    sides = opponents.open_sides

    def play(seated: Sequence[Seated], side: int) -> dict[str, Episodes]:
        policy = nobody.against(opponents.seating(lambda episodes: seated))
        seed = chosen_seed(randomness.derived(plan.seed, side))
        played = play_episodes(policy, policy, episodes, seed)
        warn_of_cut_episodes(policy, played.cut, episodes)
        return played.groups

    to_mirror: dict[tuple[int, int, int], dict[str, Episodes]] = {}
    for player, opponent, side in product(*[range(len(entrants))] * 2, range(len(sides))):
        own, others = sides.seats(np.array([side])), sides.all_but(np.array([side]))
        wanted = [
            (entrants[entrant].get(group), seats)
            for entrant, by_group in ((player, own), (opponent, others))
            for group, seats in by_group.items()
            if seats.any()
        ]
        seated = [(policy, seats) for policy, seats in wanted if policy]
        if len(seated) < len(wanted):
            continue
        groups = to_mirror.pop((player, opponent, side), None) or play(seated, side)
        if len(sides) == 2 and player < opponent:  # the same games, from the other side
            to_mirror[opponent, player, 1 - side] = groups
        both = {group: own[group] | others[group] for group in own}
        returns = np.stack([_mean_return(groups, seats) for seats in (own, others, both)], 1)
        results = side_results(groups, opponents.sides, plan.env, nobody.trace)
        result = results[:, opponents.sides.names.index(sides.names[side])]
        if (is_game := ~np.isnan(returns).any(1) & ~np.isnan(result)).any():
            flags = result[is_game, None] == (1, 0, -1)
            yield Games(player, opponent, side, returns[is_game], flags)


def _mean_return(groups: Mapping[str, Episodes], seats: Mapping[str, Array]) -> Array:
    """Returns each episode's mean return over the flagged seats, and NaN where none took part."""
    own = [groups[g].returns.where(torch.from_numpy(f), torch.nan) for g, f in seats.items()]
    return torch.cat(own, 1).nanmean(1).numpy()
