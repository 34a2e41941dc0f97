"""The rules of Level-Based Foraging, compiled.

`world` is `[env, index, (row, column, level)]`, with the food before the players. Food is sorted by
its cell, and has level 0 once it is loaded. `episodes` is `[env, (steps, the food's total level)]`.
"""

from typing import Any

import numpy as np

from shapewright_plugins.twins.base import Array, compiled

_COUNTS = ("rows", "columns", "sight", "max_steps", "time_limit")
SETTINGS = np.dtype([*((name, "i8") for name in _COUNTS), ("penalty", "f8")])
"""An episode ends after `max_steps`. An ending at the step `time_limit` is a truncation."""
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
    three_lowest_levels = np.sort(players[:, 2])[:3].sum()
    order, count = rng.permutation(len(foods)), 0
    foods[:] = 0
    for _ in range(_ATTEMPTS):
        if count == len(foods):
            break
        row, column = rng.integers(1, size[0] - 1), rng.integers(1, size[1] - 1)
        if _is_near_food(foods[:count], row, column) or _has_player(players, row, column):
            continue
        lowest, highest = food_levels[order[count]]
        level = highest or three_lowest_levels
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
        is_near |= abs(food[0] - row) + abs(food[1] - column) <= 2
    return is_near


@compiled
def advance(
    world: Array,
    food_count: int,
    episodes: Array,
    actions: Array,
    settings: Array,
    rewards: Array,
    flags: Array,
    observations: Array,
) -> None:
    """Takes a step in every env. `flags` is `[(terminated, truncated), env, player]`."""
    game, targets = settings[0], np.zeros((world.shape[1], 2), np.int64)
    rewards[:] = 0
    for env in range(len(world)):
        _move(world, env, food_count, actions, game.rows, game.columns, targets)
        is_cleared = True
        for food in range(food_count):
            if world[env, food, 2]:
                _load(
                    world, env, food, food_count, actions, episodes[env, 1], game.penalty, rewards
                )
            is_cleared &= world[env, food, 2] == 0
        steps = episodes[env, 0] = episodes[env, 0] + 1
        for player in range(actions.shape[1]):
            flags[1, env, player] = at_limit = steps == game.time_limit
            flags[0, env, player] = (is_cleared or steps >= game.max_steps) and not at_limit
    observe(world, food_count, game.sight, observations)


@compiled
def _distance(world: Array, env: int, index: int, row: int, column: int) -> int:
    distance: int = abs(world[env, index, 0] - row) + abs(world[env, index, 1] - column)
    return distance


@compiled
def _move(
    world: Array, env: int, food_count: int, actions: Array, rows: int, columns: int, to: Array
) -> None:
    """Moves each player, unless another wants the same cell or stays in it."""
    for player in range(food_count, world.shape[1]):
        action = actions[env, player - food_count]
        to[player, 0], to[player, 1] = world[env, player, 0], world[env, player, 1]
        row, column = to[player, 0] + _ROW_STEPS[action], to[player, 1] + _COLUMN_STEPS[action]
        is_free = 0 <= row < rows and 0 <= column < columns
        for food in range(food_count):
            is_free &= not (world[env, food, 2] and _distance(world, env, food, row, column) == 0)
        if is_free:
            to[player, 0], to[player, 1] = row, column
    for player in range(food_count, world.shape[1]):
        claims = 0
        for other in range(food_count, world.shape[1]):
            claims += to[other, 0] == to[player, 0] and to[other, 1] == to[player, 1]
        if claims == 1:
            world[env, player, 0], world[env, player, 1] = to[player, 0], to[player, 1]


@compiled
def _load(
    world: Array,
    env: int,
    food: int,
    food_count: int,
    actions: Array,
    total: int,
    penalty: float,
    rewards: Array,
) -> None:
    """Pays the players that load this food. Unless `total` is 0, an episode's rewards sum to 1."""
    row, column, level = world[env, food, 0], world[env, food, 1], world[env, food, 2]
    strength = 0
    for player in range(actions.shape[1]):
        index = food_count + player
        if actions[env, player] == _LOAD and _distance(world, env, index, row, column) == 1:
            strength += world[env, index, 2]
    for player in range(actions.shape[1] if strength else 0):  # mostly, nobody loads it
        index = food_count + player
        if actions[env, player] == _LOAD and _distance(world, env, index, row, column) == 1:
            share = world[env, index, 2] * level / (strength * total if total else 1)
            rewards[env, player] = share if strength >= level else 0.0 - penalty  # never -0.0
    if strength >= level:
        world[env, food, 2] = 0


@compiled
def observe(world: Array, food_count: int, sight: int, observations: Array) -> None:
    """Lists the food and the players in each player's view, itself first. The rest is padding."""
    for env in range(len(world)):
        for player in range(observations.shape[1]):
            own = food_count + player
            row, column = world[env, own, 0], world[env, own, 1]
            top, left = max(row - sight, 0), max(column - sight, 0)
            next_food, next_player = 0, food_count + 1
            for index in range(world.shape[1]):
                for feature, padding in enumerate((-1, -1, 0)):
                    observations[env, player, index, feature] = padding
            for index in range(world.shape[1]):
                y, x, level = world[env, index, 0], world[env, index, 1], world[env, index, 2]
                if index == own:
                    slot = food_count
                elif index < food_count:
                    if not level or max(abs(y - row), abs(x - column)) > sight:
                        continue
                    slot, next_food = next_food, next_food + 1
                # Beside the top or the left edge, the window for players is shifted, not cut.
                elif 0 <= y - top <= 2 * sight and 0 <= x - left <= 2 * sight:
                    slot, next_player = next_player, next_player + 1
                else:
                    continue
                for feature, value in enumerate((y - top, x - left, level)):
                    observations[env, player, slot, feature] = value
