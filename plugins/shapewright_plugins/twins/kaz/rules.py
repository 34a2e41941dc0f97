"""The rules of Knights Archers Zombies, compiled. Positions are pixels, and y points down.

A direction accumulates rounding errors with every turn, and moves are rounded from it. To match the
original, do not reorder any floating-point arithmetic.
"""

from typing import Any

import numpy as np

from shapewright_plugins.twins.base import Array, compiled

WIDTH, HEIGHT, WALL = 1280, 720, 100
ZOMBIE, ARCHER, KNIGHT, SWORD, ARROW, ITSELF = range(6)
"""The kinds of game object, as `vector-masked` observations number them. ITSELF: the observer."""
FORWARD, BACKWARD, TURN_LEFT, TURN_RIGHT, ATTACK, WAIT = range(6)
TURN, HEADINGS = 10, 36
"""The degrees that one turn action rotates a player by, and the number of possible headings."""
SWING = (40, 20, 0, -20, -40, -60)
"""The degrees between a knight's direction and its sword, at each step of a swing."""
_PLAYER_SPEED, _ARROW_SPEED, _ZOMBIE_SPEED, _SIDESTEP = 25, 45, 5, 30
_ARCHER_X, _KNIGHT_X, _START_Y, _SPACING = 400, 800, 610, 50
_ARCHER_COOLDOWN, _KNIGHT_COOLDOWN = 3, 6
_SIDESTEPS = (0, 1, -1, 1, -1, -1, 1, 0, -1, 0)
"""A zombie's equally likely sideways moves. It makes one at every third step."""


def _record(ints: str, floats: str = "") -> np.dtype[Any]:
    return np.dtype([(n, "i8") for n in ints.split()] + [(n, "f8") for n in floats.split()])


SPRITE = _record("kind x y width height age owner", "dx dy")
"""A zombie or a weapon. `x` and `y` are its top left corner, and `dx` and `dy` its direction."""
PLAYER = _record(
    "kind x y width height heading cooldown score index slot "
    "is_killable is_playing is_solid is_dying",
    "dx dy",
)
"""An archer or a knight. `is_solid` is 0 once it is hit, even if it is unkillable and plays on."""
GAME = _record("zombies arrows frames spawn_clock cursor line_death", "spawn_delay max_cycles")
"""One env's counters. `zombies` and `arrows` are counts. `cursor` indexes its random numbers."""

Record = Any
Arrays = tuple[Array, ...]


@compiled
def restart(envs: Array, world: Arrays, sizes: Array) -> None:
    """Starts new episodes in the envs with the indices `envs`, by resetting `world` in place."""
    games, players, swords, _, _ = world
    for env in envs:
        game = games[env]
        game.zombies = game.arrows = game.frames = 0  # as in the original, not `spawn_clock`
        for index in range(players.shape[1]):
            player = players[env, index]
            player.heading = player.cooldown = player.score = player.is_dying = 0
            player.is_playing = player.is_solid = 1
            player.dx, player.dy = 0.0, -1.0
            player.width, player.height = sizes[player.kind, 0, 0], sizes[player.kind, 0, 1]
            x = _ARCHER_X if player.kind == ARCHER else _KNIGHT_X
            _centre_on(player, x + _SPACING * player.slot, _START_Y)
            swords[env, index].age = -1


@compiled
def advance(world: Arrays, randoms: Array, tables: Arrays, actions: Array, results: Arrays) -> int:
    """Steps every env in place. Returns the furthest position that any has reached in `randoms`.

    `results` receives `(rewards, terminated, truncated)`. `tables` is `(sprite sizes, rotations)`.
    """
    games, players, swords, arrows, zombies = world
    rewards, terminated, truncated = results
    sizes, rotations = tables
    most_used = 0
    for env in range(len(games)):
        game, team = games[env], players[env]
        rewards[env], last = 0, -1
        for index in range(len(team)):
            player = team[index]
            if player.is_playing:
                # A kill is rewarded on its player's next turn. The first player's already was.
                rewards[env, index] = player.score if last >= 0 else 0
                player.score, last = 0, index
                _act(game, player, actions[env, index], swords[env, index], arrows[env], tables)
        _move_weapons(game, team, swords[env], arrows[env], rotations)
        _strike(game, team, swords[env], arrows[env], zombies[env])
        _move_zombies(game, team, swords[env], zombies[env], randoms[env], sizes)
        game.frames += 1

        is_over, selected = _is_lost(game, team, zombies[env]), last
        for index in range(len(team) - 1, -1, -1):
            player = team[index]
            terminated[env, index] = player.is_playing and (is_over or player.is_dying)
            truncated[env, index] = player.is_playing and game.frames >= game.max_cycles
            player.is_playing &= not player.is_dying
            selected = index if player.is_playing else selected
        rewards[env, selected] += team[selected].score
        most_used = max(most_used, game.cursor)
    return most_used


@compiled
def _act(
    game: Record, player: Record, action: int, sword: Record, arrows: Array, tables: Arrays
) -> None:
    sizes, rotations = tables
    if player.kind == ARCHER and action == ATTACK and game.arrows == len(arrows):
        action = WAIT
    # An archer cools down only while it tries to attack. A knight cannot act while it cools down.
    if player.cooldown and (player.kind == KNIGHT or action == ATTACK):
        player.cooldown -= 1
        return
    if action in (FORWARD, BACKWARD):
        sign = 1 if action == FORWARD else -1
        player.x += sign * int(np.rint(player.dx * _PLAYER_SPEED))
        player.y += sign * int(np.rint(player.dy * _PLAYER_SPEED))
    x, y = _centre(player)
    if action in (TURN_LEFT, TURN_RIGHT):
        turns = 1 if action == TURN_RIGHT else -1
        player.dx, player.dy = _rotated(player, turns, rotations)
        player.heading = (player.heading + turns) % HEADINGS
        player.width = sizes[player.kind, player.heading, 0]
        player.height = sizes[player.kind, player.heading, 1]
    elif action == ATTACK and player.kind == ARCHER:
        _spawn_weapon(arrows[game.arrows], ARROW, player, sizes)
        game.arrows, player.cooldown = game.arrows + 1, _ARCHER_COOLDOWN
    elif action == ATTACK:
        _spawn_weapon(sword, SWORD, player, sizes)
        player.cooldown = _KNIGHT_COOLDOWN

    side, top = WALL + sizes[player.kind, 0, 0] // 2, sizes[player.kind, 0, 1] // 2
    _centre_on(player, min(max(x, side), WIDTH - side), min(max(y, top), HEIGHT - top))
    if game.line_death and not top <= y <= HEIGHT - top:
        _kill(player, sword)


@compiled
def _spawn_weapon(weapon: Record, kind: int, player: Record, sizes: Array) -> None:
    weapon.kind, weapon.owner, weapon.age = kind, player.index, 0
    weapon.width, weapon.height = sizes[kind, 0, 0], sizes[kind, 0, 1]
    weapon.dx, weapon.dy = player.dx, player.dy
    x, y = _centre(player)
    _centre_on(weapon, x, y)


@compiled
def _kill(player: Record, sword: Record) -> None:
    player.is_dying, player.is_solid, sword.age = 1, 0, -1


@compiled
def _move_weapons(
    game: Record, team: Array, swords: Array, arrows: Array, rotations: Array
) -> None:
    for index in range(len(team)):
        sword, knight = swords[index], team[index]
        if sword.age == len(SWING):
            sword.age = -1
        elif sword.age >= 0:
            dx, dy = _rotated(knight, SWING[sword.age] // TURN, rotations)
            x, y = _centre(knight)
            x += int(dx * (sword.width + knight.width) / 2)
            y += int(dy * (sword.height + knight.height) / 2)
            _centre_on(sword, x, y)
            sword.age += 1
    for i in range(game.arrows - 1, -1, -1):
        arrow = arrows[i]
        x, y = _centre(arrow)
        _centre_on(arrow, int(x + arrow.dx * _ARROW_SPEED), int(y + arrow.dy * _ARROW_SPEED))
        if not (0 <= arrow.x <= WIDTH and 0 <= arrow.y <= HEIGHT):
            game.arrows = _remove(arrows, i, game.arrows)


@compiled
def _strike(game: Record, team: Array, swords: Array, arrows: Array, zombies: Array) -> None:
    """Kills every zombie that a weapon touches, and removes the arrows that hit."""
    for index in range(len(team)):
        if swords[index].age >= 0:
            team[index].score += _kill_zombies(game, swords[index], zombies)
        i = 0
        while i < game.arrows:
            arrow = arrows[i]
            kills = _kill_zombies(game, arrow, zombies) if arrow.owner == index else 0
            if kills:
                team[index].score += kills
                game.arrows = _remove(arrows, i, game.arrows)
            else:
                i += 1


@compiled
def _kill_zombies(game: Record, weapon: Record, zombies: Array) -> int:
    before: int = game.zombies
    for i in range(before - 1, -1, -1):
        if _touch(weapon, zombies[i]):
            game.zombies = _remove(zombies, i, game.zombies)
    return int(before - game.zombies)


@compiled
def _move_zombies(
    game: Record, team: Array, swords: Array, zombies: Array, randoms: Array, sizes: Array
) -> None:
    width, height = sizes[ZOMBIE, 0, 0], sizes[ZOMBIE, 0, 1]
    left, right = WALL - height, WIDTH - WALL - width
    for i in range(game.zombies):
        zombie = zombies[i]
        for index in range(len(team)):
            if team[index].is_solid and _touch(zombie, team[index]):
                team[index].is_solid = 0
                if team[index].is_killable:
                    _kill(team[index], swords[index])
        zombie.y, zombie.age = zombie.y + _ZOMBIE_SPEED, zombie.age + 1
        if zombie.age % 3 == 0:
            x = zombie.x + _SIDESTEP * _SIDESTEPS[_sample(len(_SIDESTEPS), game, randoms)]
            zombie.x = x if left <= x <= right else zombie.x
    if game.zombies < len(zombies):
        game.spawn_clock += 1
        if game.spawn_clock == game.spawn_delay:
            zombie = zombies[game.zombies]
            zombie.kind, zombie.width, zombie.height, zombie.age = ZOMBIE, width, height, 0
            zombie.x, zombie.y = left + _sample(right - left, game, randoms), _ZOMBIE_SPEED
            zombie.dx, zombie.dy = 0.0, 1.0
            game.zombies, game.spawn_clock = game.zombies + 1, 0


@compiled
def _is_lost(game: Record, team: Array, zombies: Array) -> bool:
    for i in range(game.zombies):
        if zombies[i].y > HEIGHT - zombies[i].height:
            return True
    solid = 0
    for player in team:
        solid += player.is_solid
    return not solid


@compiled
def _sample(limit: int, game: Record, randoms: Array) -> int:
    """Returns a random integer below `limit` from `randoms`, as numpy's `integers` would."""
    while True:
        product: int = randoms[game.cursor] * limit
        game.cursor += 1
        if product % 2**32 >= 2**32 % limit:
            return product >> 32


@compiled
def _rotated(player: Record, turns: int, rotations: Array) -> tuple[float, float]:
    cosine, sine = rotations[turns, 0], rotations[turns, 1]
    return cosine * player.dx - sine * player.dy, sine * player.dx + cosine * player.dy


@compiled
def _centre(sprite: Record) -> tuple[int, int]:
    return sprite.x + sprite.width // 2, sprite.y + sprite.height // 2


@compiled
def _centre_on(sprite: Record, x: int, y: int) -> None:
    sprite.x, sprite.y = x - sprite.width // 2, y - sprite.height // 2


@compiled
def _touch(one: Record, other: Record) -> bool:
    across = one.x < other.x + other.width and other.x < one.x + one.width
    return bool(across and one.y < other.y + other.height and other.y < one.y + one.height)


@compiled
def _remove(sprites: Array, i: int, count: int) -> int:
    for later in range(i + 1, count):
        sprites[later - 1] = sprites[later]
    return count - 1


@compiled
def observe(world: Arrays, state: Array, observations: Array) -> None:
    """Fills `state` and `observations` with a row for each player, sword, arrow and zombie.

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
    """Fills `obs` with the player's features, then each game object in `rows` relative to it."""
    _write(obs, 0, player, ITSELF)
    for row in range(len(rows)):  # no views of rows, since Numba refcounts them
        dx, dy = rows[row, -2], rows[row, -1]
        if dx or dy:
            x, y = rows[row, -4] - obs[0, -4], rows[row, -3] - obs[0, -3]
            for kind in range(rows.shape[1] - 4):
                obs[1 + row, kind] = rows[row, kind]
            obs[1 + row, -5] = np.sqrt(x * x + y * y) / np.sqrt(2)
            obs[1 + row, -4], obs[1 + row, -3] = x, y
            obs[1 + row, -2], obs[1 + row, -1] = dx, dy
