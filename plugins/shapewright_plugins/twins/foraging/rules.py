"""The rules of Level-Based Foraging, compiled.

`foods` and `players` are `[env, index, (row, column, level)]`. Food is sorted by its cell, and has
level 0 once it is loaded.
"""

from typing import Any

import numpy as np

from shapewright_plugins.twins.base import Array, compiled

_LOAD = 5
_ROW_STEPS, _COLUMN_STEPS = (0, -1, 1, 0, 0, 0), (0, 0, 0, -1, 1, 0)
_ATTEMPTS = 1000


@compiled
def spawn(
    rng: Any,
    foods: Array,
    players: Array,
    size: tuple[int, int],
    player_levels: Array,
    food_levels: Array,
    is_coop: bool,
    lowered_by: int,
) -> int:
    """Starts one env's episode with the original's random numbers. Returns the food's total level.

    The levels are `[index, (lowest, highest)]`. A highest food level of 0 stands for the sum of
    the three weakest players' levels. Unless `is_coop`, `lowered_by` is subtracted from it.
    """
    order = rng.permutation(len(players))
    for player in range(len(players)):
        for _ in range(_ATTEMPTS):
            row, column = rng.integers(0, size[0]), rng.integers(0, size[1])
            # A player that is not yet placed still blocks the cell where its last episode ended.
            if not _has_player(players, row, column):
                lowest, highest = player_levels[order[player]]
                players[player] = row, column, rng.integers(lowest, highest + 1)
                break
    weakest = np.sort(players[:, 2])[:3].sum()
    order, count = rng.permutation(len(foods)), 0
    foods[:] = 0
    for _ in range(_ATTEMPTS):
        if count == len(foods):
            break
        row, column = rng.integers(1, size[0] - 1), rng.integers(1, size[1] - 1)
        if _is_near_food(foods[:count], row, column) or _has_player(players, row, column):
            continue
        lowest, highest = food_levels[order[count]]
        level = highest or weakest
        if not is_coop:
            level = max(lowest, level - lowered_by)
            level = level if level == lowest else rng.integers(lowest, level + 1)
        foods[count] = row, column, level
        count += 1
    foods[:] = foods[np.argsort(foods[:, 0] * size[1] + foods[:, 1])]
    total: int = foods[:, 2].sum()
    return total


@compiled
def _has_player(players: Array, row: int, column: int) -> bool:
    is_found = False
    for player in players:
        is_found |= player[0] == row and player[1] == column
    return is_found


@compiled
def _is_near_food(foods: Array, row: int, column: int) -> bool:
    """Food lies three steps apart at least, so a player is never beside two."""
    is_near = False
    for food in foods:
        is_near |= _distance(food, row, column) <= 2
    return is_near


@compiled
def _distance(thing: Array, row: int, column: int) -> int:
    distance: int = abs(thing[0] - row) + abs(thing[1] - column)
    return distance


@compiled
def advance(
    foods: Array,
    players: Array,
    actions: Array,
    size: tuple[int, int],
    totals: Array,
    penalty: float,
    rewards: Array,
    is_cleared: Array,
) -> None:
    """Moves the players and loads food. Rewards are divided by `totals`, where that is not 0."""
    targets = np.zeros((players.shape[1], 2), np.int64)
    rewards[:] = 0
    for env in range(len(foods)):
        _move(foods[env], players[env], actions[env], size, targets)
        is_cleared[env] = True
        for food in foods[env]:
            if food[2]:
                _load(food, players[env], actions[env], totals[env], penalty, rewards[env])
            is_cleared[env] &= food[2] == 0


@compiled
def _move(foods: Array, players: Array, actions: Array, size: tuple[int, int], to: Array) -> None:
    """Moves each player, unless another wants the same cell or stays in it."""
    for index, player in enumerate(players):
        row = player[0] + _ROW_STEPS[actions[index]]
        column = player[1] + _COLUMN_STEPS[actions[index]]
        is_free = 0 <= row < size[0] and 0 <= column < size[1]
        for food in foods:
            is_free &= not (food[2] and _distance(food, row, column) == 0)
        to[index, 0], to[index, 1] = (row, column) if is_free else (player[0], player[1])
    for index, player in enumerate(players):
        claims = 0
        for target in to:
            claims += _distance(target, to[index, 0], to[index, 1]) == 0
        if claims == 1:
            player[0], player[1] = to[index, 0], to[index, 1]


@compiled
def _load(
    food: Array, players: Array, actions: Array, total: int, penalty: float, rewards: Array
) -> None:
    strength = 0
    for index, player in enumerate(players):
        if actions[index] == _LOAD and _distance(food, player[0], player[1]) == 1:
            strength += player[2]
    for index, player in enumerate(players):
        if actions[index] == _LOAD and _distance(food, player[0], player[1]) == 1:
            share = player[2] * food[2] / (strength * total if total else 1)
            rewards[index] = share if strength >= food[2] else 0.0 - penalty
    if strength >= food[2]:
        food[2] = 0


@compiled
def observe(foods: Array, players: Array, sight: int, observations: Array) -> None:
    """Lists the food and the players in each player's view, itself first. The rest is padding."""
    observations[..., :2], observations[..., 2] = -1, 0
    for env in range(len(foods)):
        for index, player in enumerate(players[env]):
            view, slot = observations[env, index], 0
            top, left = max(player[0] - sight, 0), max(player[1] - sight, 0)
            for food in foods[env]:
                if food[2] and max(abs(food[0] - player[0]), abs(food[1] - player[1])) <= sight:
                    _write(view[slot], food, top, left)
                    slot += 1
            _write(view[foods.shape[1]], player, top, left)
            slot = foods.shape[1] + 1
            for other_index, other in enumerate(players[env]):
                # Beside the top or the left edge, the window for players is shifted, not cut.
                is_seen = 0 <= other[0] - top <= 2 * sight and 0 <= other[1] - left <= 2 * sight
                if is_seen and other_index != index:
                    _write(view[slot], other, top, left)
                    slot += 1


@compiled
def _write(entry: Array, thing: Array, top: int, left: int) -> None:
    entry[0], entry[1], entry[2] = thing[0] - top, thing[1] - left, thing[2]
