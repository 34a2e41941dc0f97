"""Level-Based Foraging with the food levels of the benchmark by Papoudakis et al. (2021)."""

from typing import Any

import numpy as np
from lbforaging.foraging import ForagingEnv
from numpy.typing import NDArray


class Foraging2021(ForagingEnv):  # type: ignore[misc]
    """Foraging in which food, unless `force_coop`, never needs all of the three weakest agents.

    `lbforaging` 2.0 samples levels up to one higher, which makes such tasks much harder. As in
    the version of 2021, a `max_food_level` is exclusive too.
    """

    excludes_top_level = True

    def __init__(self, field_size: tuple[int, int], **args: Any) -> None:
        defaults = {"min_player_level": 1, "max_player_level": 2, "min_food_level": 1}
        defaults |= {"sight": max(field_size), "max_episode_steps": 50, "force_coop": False}
        super().__init__(field_size=field_size, **{"max_food_level": None, **defaults, **args})

    def spawn_food(
        self, max_num_food: int, min_levels: NDArray[Any], max_levels: NDArray[Any]
    ) -> None:
        if not self.force_coop:
            max_levels = np.maximum(min_levels, max_levels - 1)
        super().spawn_food(max_num_food, min_levels, max_levels)
