"""The adapter that `env.library: gymnasium` selects."""

import re
from typing import ClassVar

from shapewright.component import EnvAdapter, EnvSource, Recipe, recipe
from shapewright_plugins.envs.twin_coverage import Coverage

PACKAGES = {"Foraging-": "lbforaging", "rware-": "rware"}
"""The packages that register multi-agent Gymnasium envs, by the prefix of their ids."""

_FORAGING = (
    *("players", "max_num_food", "field_size", "sight", "force_coop"),
    *("min_player_level", "max_player_level", "min_food_level", "max_food_level"),
    *("normalize_reward", "penalty"),
)
_WAREHOUSE = (
    *("n_agents", "request_queue_size", "sensor_range", "max_steps", "max_inactivity_steps"),
    *("shelf_rows", "shelf_columns", "column_height", "layout", "normalised_coordinates"),
)
_FORAGING_TWIN = Coverage("foraging.twin.ForagingTwin", _FORAGING, {"render_mode": (None,)})
_TWINS = {
    r"(lbforaging:)?Foraging(-2s)?-\d+x\d+-\d+p-\d+f(-coop)?-v3": _FORAGING_TWIN,
    r"shapewright_plugins\.envs\.gymnasium\.foraging\.Foraging2021": _FORAGING_TWIN._replace(
        free=(*_FORAGING, "max_episode_steps")  # beside an id, this adds a wrapper instead
    ),
    r"(rware:)?rware-[a-z]+-\d+ag(-easy|-hard)?-v2": Coverage(
        "warehouse.twin.WarehouseTwin", _WAREHOUSE, {"render_mode": (None, "rgb_array")}
    ),
}
"""The twins, by a regular expression for `env.id` or `env.target`."""


def package_of(id: str) -> str | None:
    return next((package for prefix, package in PACKAGES.items() if id.startswith(prefix)), None)


class Gymnasium(EnvAdapter):
    """A Gymnasium env. It has one agent or, if its spaces are Tuples, one agent for each entry."""

    name = "gymnasium"
    takes_wrappers = True
    is_plain = True
    lends = True
    habits = ("respawn", "autoreset", "reseed", "time_limit", "ignore")
    drawing: ClassVar = {"render_mode": "rgb_array"}

    @classmethod
    def has_one_agent(cls, id: str | None) -> bool:
        """Returns True for the ids that Gymnasium itself registers, which are all single-agent."""
        return bool(id and ":" not in id and not package_of(id))

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.gymnasium.simulators.simulator")

    def twin(self, source: EnvSource) -> Recipe | str | None:
        name = source.id or source.target or ""
        matches = [twin for pattern, twin in _TWINS.items() if re.fullmatch(pattern, name)]
        return matches[0].recipe_for(source) if matches else None
