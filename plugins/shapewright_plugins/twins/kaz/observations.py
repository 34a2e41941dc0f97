"""What a game of Knights Archers Zombies shows, compiled: its state and the observations."""

import numpy as np

from shapewright.envs.values import Array
from shapewright_plugins.twins.base import compiled
from shapewright_plugins.twins.kaz.rules import ARCHER, HEIGHT, ITSELF, WIDTH, Record


@compiled
def show(
    games: Array,
    players: Array,
    swords: Array,
    arrows: Array,
    zombies: Array,
    state: Array,
    observations: Array,
) -> None:
    """Writes a row for each player, sword, arrow and zombie. Those in use come first in each lot.

    A row of the state is any one-hot of the kind, then the position and the direction. In an
    observation the distance precedes the position, which is relative but in the agent's own row.
    """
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
            for place in range(games[env].arrows if team[index].kind == ARCHER else 0):
                if arrows[env, place].owner == index:
                    _write(rows, arrow_row, arrows[env, place], arrows[env, place].kind)
                    arrow_row += 1
        for place in range(games[env].zombies):
            _write(rows, first_zombie + place, zombies[env, place], zombies[env, place].kind)
        for index in range(len(team)):
            _observe(observations[env, index], team[index], rows)


@compiled
def _clear(values: Array) -> None:
    """This loop becomes a `memset`, and Numba's `fill` does not."""
    for place in range(len(values)):
        values[place] = 0


@compiled
def _write(rows: Array, row: int, sprite: Record, kind: int) -> None:
    if rows.shape[1] > ITSELF:
        rows[row, kind] = 1
    rows[row, -4], rows[row, -3] = sprite.x / WIDTH, sprite.y / HEIGHT
    rows[row, -2], rows[row, -1] = sprite.dx, sprite.dy


@compiled
def _observe(seen: Array, player: Record, rows: Array) -> None:
    """Indexes whole tables, since Numba counts references to every view of a row."""
    _write(seen, 0, player, ITSELF)
    for row in range(len(rows)):
        dx, dy = rows[row, -2], rows[row, -1]
        if dx or dy:
            x, y = rows[row, -4] - seen[0, -4], rows[row, -3] - seen[0, -3]
            for kind in range(rows.shape[1] - 4):
                seen[1 + row, kind] = rows[row, kind]
            seen[1 + row, -5] = np.sqrt(x * x + y * y) / np.sqrt(2)
            seen[1 + row, -4], seen[1 + row, -3] = x, y
            seen[1 + row, -2], seen[1 + row, -1] = dx, dy
