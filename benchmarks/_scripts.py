"""Scripted players: a perfect one for tic-tac-toe, and a prey for `simple_tag`."""

import random
from functools import cache
from typing import Any

import numpy as np

Squares = frozenset[int]
_LINES = [
    frozenset(line)
    for grid in [np.arange(9).reshape(3, 3)]
    for line in np.vstack([grid, grid.T, grid.diagonal(), np.fliplr(grid).diagonal()]).tolist()
]
_MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])


def perfect(observation: Any, action_mask: Any) -> int:
    """Draws uniformly among the moves that keep the game's best result."""
    own, other = (frozenset(np.flatnonzero(observation[..., side]).tolist()) for side in (0, 1))
    values = {move: -_value(other, own | {move}) for move in np.flatnonzero(action_mask).tolist()}
    return random.choice([move for move, value in values.items() if value == max(values.values())])


@cache
def _value(mover: Squares, other: Squares) -> int:
    if any(line <= other for line in _LINES):
        return -1
    free = set(range(9)) - mover - other
    return max((-_value(other, mover | {move}) for move in free), default=0)


def flee(observation: Any, action_mask: None) -> int:
    """Runs from three predators, the nearest most of all, and keeps within the arena."""
    position, predators = observation[2:4], observation[-6:].reshape(3, 2)
    distances = np.linalg.norm(predators, axis=1, keepdims=True)
    away = -(predators / (distances**3 + 1e-6)).sum(0)
    inwards = -np.sign(position) * np.clip(np.abs(position) - 0.8, 0, None) * 100
    return int((_MOVES @ (away + inwards)).argmax())
