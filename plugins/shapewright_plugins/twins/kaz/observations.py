"""Compiled code that writes the state and the observations of Knights Archers Zombies."""

import numpy as np

from shapewright_plugins.twins.base import Array, compiled
from shapewright_plugins.twins.kaz.rules import ARCHER, HEIGHT, ITSELF, WIDTH, Arrays, Record


@compiled
def observe(world: Arrays, state: Array, observations: Array) -> None:
    """Writes a row for each player, sword, arrow and zombie. Within a kind, unused rows are last.

    A state row is an optional one-hot of the kind, the position and the direction. An observation
    has the distance before the position. Its positions are relative, except in the agent's own row.
    """
    games, players, swords, arrows, zombies = world
    _clear(state.reshape(-1))
    _clear(observations.reshape(-1))
    for env in range(len(games)):
        team, rows = players[env], state[env]
        first_zombie = len(rows) - zombies.shape[1]
        sword_row, arrow_row = len(team), first_zombie - arrows.shape[1]
        for index in range(len(team)):
            if team[index].is_playing:
                _write(rows, index, team[index], team[index].kind)
            if swords[env, index].age >= 0:
                _write(rows, sword_row, swords[env, index], swords[env, index].kind)
                sword_row += 1
            for i in range(games[env].arrows if team[index].kind == ARCHER else 0):
                if arrows[env, i].owner == index:
                    _write(rows, arrow_row, arrows[env, i], arrows[env, i].kind)
                    arrow_row += 1
        for i in range(games[env].zombies):
            _write(rows, first_zombie + i, zombies[env, i], zombies[env, i].kind)
        for index in range(len(team)):
            _write_obs(observations[env, index], team[index], rows)


@compiled
def _clear(values: Array) -> None:
    """Zeroes `values`. This loop compiles to a `memset`, whereas Numba's `fill` does not."""
    for i in range(len(values)):
        values[i] = 0


@compiled
def _write(rows: Array, row: int, sprite: Record, kind: int) -> None:
    if rows.shape[1] > ITSELF:
        rows[row, kind] = 1
    rows[row, -4], rows[row, -3] = sprite.x / WIDTH, sprite.y / HEIGHT
    rows[row, -2], rows[row, -1] = sprite.dx, sprite.dy


@compiled
def _write_obs(obs: Array, player: Record, rows: Array) -> None:
    """Writes one agent's observation. Views of rows are avoided, since Numba refcounts them."""
    _write(obs, 0, player, ITSELF)
    for row in range(len(rows)):
        dx, dy = rows[row, -2], rows[row, -1]
        if dx or dy:
            x, y = rows[row, -4] - obs[0, -4], rows[row, -3] - obs[0, -3]
            for kind in range(rows.shape[1] - 4):
                obs[1 + row, kind] = rows[row, kind]
            obs[1 + row, -5] = np.sqrt(x * x + y * y) / np.sqrt(2)
            obs[1 + row, -4], obs[1 + row, -3] = x, y
            obs[1 + row, -2], obs[1 + row, -1] = dx, dy
