"""Plays every pairing of some policies from every side."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from shapewright.diagnostics.record import Warn
from shapewright.plan import Plan
from shapewright.runtime import randomness
from shapewright.runtime.envs.transforms import Preprocessor
from shapewright.runtime.opponents.lineup import FixedPolicy, Seated
from shapewright.runtime.opponents.seatings import Opponents, Sides
from shapewright.runtime.policies.multi_agent import MultiAgentPolicy
from shapewright.runtime.rollout.episodes import Episodes, mean_returns, outcomes
from shapewright.runtime.rollout.evaluation import evaluate, evaluation_seed
from shapewright.runtime.trace import Trace
from shapewright.simulation.values import Array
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
    plan: Plan,
    opponents: Opponents,
    sides: Sides,
    entrants: Sequence[Entrant],
    episodes: int,
    warn: Warn,
) -> Iterator[Games]:
    """Yields the games of each pairing that can fill the sides, beside the Plan's fixed players.

    All pairings have the same seeds, and each side has its own.
    """
    nobody = MultiAgentPolicy(plan, {}, Preprocessor((), torch.device("cpu")))
    nobody.trace = Trace(plan, Sink(), warn)

    def play(seated: Sequence[Seated], side: int) -> dict[str, Episodes]:
        policy = nobody.against(opponents.seating(lambda episodes: seated))
        return evaluate(
            policy, None, episodes, evaluation_seed(randomness.derived(plan.seed, side))
        ).groups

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
        returns = torch.stack([_mean(groups, seats) for seats in (own, others, both)], 1)
        if len(returns := returns[~returns.isnan().any(1)]):
            flags = outcomes(returns[:, 0], returns[:, 1])
            yield Games(player, opponent, side, returns.numpy(), flags.numpy())


def _mean(groups: Mapping[str, Episodes], seats: Mapping[str, Array]) -> torch.Tensor:
    return mean_returns(groups, {group: torch.from_numpy(own) for group, own in seats.items()})
