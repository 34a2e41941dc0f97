"""Draws the image observations of Knights Archers Zombies, pixel for pixel as the original does.

The original draws its whole screen for each observation. This draws only the agent's window.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np
import pygame
from pettingzoo.butterfly.knights_archers_zombies.knights_archers_zombies import raw_env
from pettingzoo.butterfly.knights_archers_zombies.src.img import get_image

from shapewright_plugins.twins.base import Array
from shapewright_plugins.twins.kaz import rules

SPRITES = ("zombie", "archer", "knight", "mace", "arrow")
"""The image file of each kind of game object."""
_REACH = 256
"""How many pixels an agent sees in each direction, from its sprite's top left corner."""
_UNROTATED = (rules.ZOMBIE, rules.SWORD)


class Camera:
    """Keeps `images`, `[env, agent, height, width, RGB]`, up to date with a twin's world."""

    def __init__(self, world: rules.Arrays) -> None:
        self._world, side = world, 2 * _REACH
        floor = pygame.surfarray.array3d(raw_env(obs_method="image").background).swapaxes(0, 1)
        self._floor = np.pad(floor, [(side, side), (side, side), (0, 0)])
        self.images = np.zeros((*world[1].shape, side, side, 3), np.uint8)

    def draw(self, envs: Iterable[int]) -> None:
        for env in envs:
            sprites = list(self._sprites(env))
            for image, player in zip(self.images[env], self._world[1][env], strict=True):
                if player["is_dying"]:
                    image[:] = 0
                else:
                    self._draw_window(image, int(player["x"]), int(player["y"]), sprites)

    def _draw_window(
        self, image: Array, x: int, y: int, sprites: list[tuple[pygame.Surface, int, int]]
    ) -> None:
        side = len(image)
        image[:] = self._floor[y + _REACH :, x + _REACH :][:side, :side]
        window = pygame.image.frombuffer(image.data, (side, side), "RGB")
        window.set_clip((_REACH - x, _REACH - y, rules.WIDTH, rules.HEIGHT))
        for sprite, left, upper in sprites:
            window.blit(sprite, (left - x + _REACH, upper - y + _REACH))

    def _sprites(self, env: int) -> Iterator[tuple[pygame.Surface, int, int]]:
        """Yields each visible object's image and top left corner, from back to front."""
        game, players, swords, arrows, zombies = (array[env] for array in self._world)
        weapons = np.concatenate([swords[swords["age"] >= 0], arrows[: game["arrows"]]])
        weapons = weapons[weapons["owner"].argsort(kind="stable")]
        for layer in (zombies[: game["zombies"]], weapons, players[players["is_solid"] == 1]):
            for kind, x, y, dx, dy in layer[["kind", "x", "y", "dx", "dy"]].tolist():
                angle = 0 if kind in _UNROTATED else pygame.Vector2(dx, dy).angle_to((0, -1))
                yield _image(kind, float(np.float32(angle))), x, y


@lru_cache(1024)
def _image(kind: int, angle: float) -> pygame.Surface:
    image: pygame.Surface = get_image(f"img/{SPRITES[kind]}.png")
    return pygame.transform.rotate(image, angle)
