"""What a game of Knights Archers Zombies shows, compiled: its state and the observations."""

import numpy as np

from shapewright.simulation.values import Array
from shapewright_plugins.twins.kaz_rules_impl import ARCHER, HEIGHT, ITSELF, WIDTH, Record
from shapewright_plugins.twins.twin_impl import compiled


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
    state.fill(0)
    observations.fill(0)
    for env in range(len(games)):
        team, rows = players[env], state[env]
        first_zombie = len(rows) - zombies.shape[1]
        sword_row, arrow_row = len(team), first_zombie - arrows.shape[1]
        for index in range(len(team)):
            if team[index].is_playing:
                _write(rows[index], team[index], team[index].kind)
            if swords[env, index].age >= 0:
                _write(rows[sword_row], swords[env, index], swords[env, index].kind)
                sword_row += 1
            for place in range(games[env].arrows if team[index].kind == ARCHER else 0):
                if arrows[env, place].owner == index:
                    _write(rows[arrow_row], arrows[env, place], arrows[env, place].kind)
                    arrow_row += 1
        for place in range(games[env].zombies):
            _write(rows[first_zombie + place], zombies[env, place], zombies[env, place].kind)
        for index in range(len(team)):
            _observe(observations[env, index], team[index], rows)


@compiled
def _write(row: Array, sprite: Record, kind: int) -> None:
    if len(row) > ITSELF:
        row[kind] = 1
    row[-4], row[-3], row[-2], row[-1] = sprite.x / WIDTH, sprite.y / HEIGHT, sprite.dx, sprite.dy


@compiled
def _observe(observation: Array, player: Record, rows: Array) -> None:
    _write(observation[0], player, ITSELF)
    for place in range(len(rows)):
        row, seen = rows[place], observation[1 + place]
        if row[-2] or row[-1]:
            x, y = row[-4] - observation[0, -4], row[-3] - observation[0, -3]
            for kind in range(len(row) - 4):
                seen[kind] = row[kind]
            seen[-5] = np.sqrt(x * x + y * y) / np.sqrt(2)
            seen[-4], seen[-3], seen[-2], seen[-1] = x, y, row[-2], row[-1]
