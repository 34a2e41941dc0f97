"""The twin of PettingZoo's Knights Archers Zombies, with vector or image observations."""

from collections.abc import Iterable
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import pygame

from shapewright_plugins.twins.base import Array, Twin
from shapewright_plugins.twins.kaz import rules
from shapewright_plugins.twins.kaz.pictures import SPRITES, Camera

_BUFFERED_STEPS = 256


class KazTwin(Twin):
    """A batch of Knights Archers Zombies envs, whose state is arrays that Numba code steps."""

    def allocate(self, args: SimpleNamespace) -> None:
        envs, agents = self.envs, args.num_archers + args.num_knights
        games, players = np.zeros(envs, rules.GAME), np.zeros((envs, agents), rules.PLAYER)
        games["spawn_delay"], games["max_cycles"] = args.spawn_delay, args.max_cycles
        games["line_death"] = bool(args.line_death)
        players["kind"] = [rules.ARCHER] * args.num_archers + [rules.KNIGHT] * args.num_knights
        is_killable = bool(args.killable_archers), bool(args.killable_knights)
        players["is_killable"] = np.repeat(is_killable, (args.num_archers, args.num_knights))
        players["index"], players["slot"] = range(agents), [int(name[-1]) for name in self.agents]
        sprite_counts = agents, args.max_arrows, args.max_zombies
        self._world = games, players, *(np.zeros((envs, n), rules.SPRITE) for n in sprite_counts)
        self._games = games
        self._tables = _sprite_sizes(), _rotations()

        self._margin = 2 * args.max_zombies + 16
        """An env's stock of pre-sampled random numbers is refilled when fewer than this remain."""
        self._randoms = np.zeros((envs, _BUFFERED_STEPS * (args.max_zombies + 1)), np.int64)
        for env in range(envs):
            self._refill(env, self._randoms.shape[1])

        rows = agents + args.num_knights + args.max_arrows + args.max_zombies
        width = 4 if args.obs_method == "vector" else 5 + rules.ITSELF
        self.state = np.zeros((envs, rows, width))
        self._camera = Camera(self._world) if args.obs_method == "image" else None
        vectors = np.zeros((envs, agents, 1 + rows, 1 + width))
        self.observations = self._camera.images if self._camera else vectors
        self.actions = np.zeros((envs, agents), np.int64)

    def seed(self, env: int, seed: int) -> None:
        super().seed(env, seed)
        self._refill(env, self._randoms.shape[1])

    def restart(self, envs: Array) -> None:
        rules.restart(envs, self._world, self._tables[0])
        self._observe(envs)

    def advance(self) -> None:
        results = self.rewards, self.terminated, self.truncated
        used = rules.advance(self._world, self._randoms, self._tables, self.actions, results)
        self._observe(range(self.envs))
        if used + self._margin > self._randoms.shape[1]:
            for env, count in enumerate(self._games["cursor"].tolist()):
                self._refill(env, count)

    def _observe(self, envs: Iterable[int]) -> None:
        if self._camera:
            self._camera.draw(envs)
        else:
            rules.observe(self._world, self.state, self.observations)

    def _refill(self, env: int, count: int) -> None:
        """Drops an env's first `count` random numbers, and appends as many new ones."""
        fresh = self.generators[env].integers(2**32, size=count, dtype=np.uint32)
        self._randoms[env] = np.concatenate([self._randoms[env, count:], fresh])
        self._games["cursor"][env] = 0


def _sprite_sizes() -> Array:
    """Returns `[kind, heading, (width, height)]`: the bounding boxes of the rotated sprites."""
    folder = files("pettingzoo.butterfly.knights_archers_zombies") / "img"
    images = [pygame.image.load(str(folder / f"{name}.png")) for name in SPRITES]
    angles = [-rules.TURN * heading for heading in range(rules.HEADINGS)]
    return np.array([[pygame.transform.rotate(p, a).get_size() for a in angles] for p in images])


def _rotations() -> Array:
    """Returns `(cos, sin)` for each number of 10-degree turns. Negative indices turn left."""
    half = rules.HEADINGS // 2
    turns = [*range(half), *range(-half, 0)]
    return np.array([tuple(pygame.Vector2(1, 0).rotate(rules.TURN * turn)) for turn in turns])
