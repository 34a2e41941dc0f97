"""The twin of PettingZoo's Knights Archers Zombies, for both of its vector observations."""

from importlib.resources import files

import numpy as np
import pygame

from shapewright_plugins.twins.base import Array, Twin
from shapewright_plugins.twins.kaz import rules
from shapewright_plugins.twins.kaz.observations import observe

_SPRITES = ("zombie", "archer", "knight", "mace", "arrow")
_BUFFERED_STEPS = 256


class KazTwin(Twin):
    """Holds the games' arrays. Random numbers are sampled ahead from each env's generator."""

    def allocate(
        self,
        *,
        num_archers: int,
        num_knights: int,
        max_zombies: int,
        max_arrows: int,
        spawn_delay: int,
        max_cycles: int,
        killable_archers: bool,
        killable_knights: bool,
        line_death: bool,
        obs_method: str,
        render_mode: str | None,
    ) -> None:
        envs, agents = self.envs, num_archers + num_knights
        games, players = np.zeros(envs, rules.GAME), np.zeros((envs, agents), rules.PLAYER)
        games["spawn_delay"], games["max_cycles"] = spawn_delay, max_cycles
        games["line_death"] = bool(line_death)
        is_archer = np.arange(agents) < num_archers
        players["kind"] = np.where(is_archer, rules.ARCHER, rules.KNIGHT)
        players["is_killable"] = np.where(is_archer, bool(killable_archers), bool(killable_knights))
        players["slot"] = [int(name[-1]) for name in self.agents]
        swords, arrows, zombies = (
            np.zeros((envs, count), rules.SPRITE) for count in (agents, max_arrows, max_zombies)
        )
        self._games, self._world = games, (games, players, swords, arrows, zombies)
        self._tables = _sprite_sizes(), _rotations()

        self._margin = 2 * max_zombies + 16
        """More random numbers than one step can use, even if rejection sampling discards some."""
        self._randoms = np.zeros((envs, _BUFFERED_STEPS * (max_zombies + 1)), np.int64)
        for env in range(envs):
            self._refill(env, self._randoms.shape[1])

        rows = agents + num_knights + max_arrows + max_zombies
        width = 4 if obs_method == "vector" else 5 + rules.ITSELF
        self.state = np.zeros((envs, rows, width))
        self.observations = np.zeros((envs, agents, 1 + rows, 1 + width))
        self.actions = np.zeros((envs, agents), np.int64)

    def seed(self, env: int, seed: int) -> None:
        super().seed(env, seed)
        self._refill(env, self._randoms.shape[1])

    def restart(self, envs: Array) -> None:
        rules.restart(envs, *self._world[:3], self._tables[0])
        observe(*self._world, self.state, self.observations)

    def advance(self) -> None:
        results = self.rewards, self.terminated, self.truncated
        used = rules.advance(*self._world, self._randoms, *self._tables, self.actions, *results)
        observe(*self._world, self.state, self.observations)
        if used + self._margin > self._randoms.shape[1]:
            for env, count in enumerate(self._games["cursor"].tolist()):
                self._refill(env, count)

    def _refill(self, env: int, count: int) -> None:
        """Drops an env's first `count` random numbers, and appends as many new ones."""
        fresh = self.generators[env].integers(2**32, size=count, dtype=np.uint32)
        self._randoms[env] = np.concatenate([self._randoms[env, count:], fresh])
        self._games["cursor"][env] = 0


def _sprite_sizes() -> Array:
    """Returns `[kind, heading, (width, height)]`: the bounding boxes of the rotated sprites."""
    folder = files("pettingzoo.butterfly.knights_archers_zombies") / "img"
    images = [pygame.image.load(str(folder / f"{name}.png")) for name in _SPRITES]
    angles = [-rules.TURN * heading for heading in range(rules.HEADINGS)]
    return np.array([[pygame.transform.rotate(p, a).get_size() for a in angles] for p in images])


def _rotations() -> Array:
    """Returns `[turns, (cosine, sine)]` as pygame rounds them. Left turns count backwards."""
    half = rules.HEADINGS // 2
    turns = [*range(half), *range(-half, 0)]
    return np.array([tuple(pygame.Vector2(1, 0).rotate(rules.TURN * turn)) for turn in turns])
