"""The adapter that `env.library: pettingzoo` selects."""

from typing import Any

from shapewright.component import EnvAdapter, EnvSource, Recipe, recipe
from shapewright_plugins.twins.coverage import twin_of


class PettingZoo(EnvAdapter):
    """An env of PettingZoo's parallel API or, with `turn_based`, of its AEC API."""

    name = "pettingzoo"
    takes_wrappers = True
    is_plain = True
    lends = True
    has_turns = True
    habits = ("respawn", "autoreset", "reseed", "rewards_from", "observe_waiting", "ignore")

    @property
    def drawing(self) -> dict[str, Any]:
        return {"render_mode": "rgb_array"}

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.pettingzoo.making.simulator")

    def twin(self, source: EnvSource) -> Recipe | str | None:
        return twin_of(source)
