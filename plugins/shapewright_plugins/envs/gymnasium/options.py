"""The adapter that `env.library: gymnasium` selects."""

from typing import ClassVar

from shapewright.component import EnvAdapter, Recipe, recipe

PACKAGES = {"Foraging-": "lbforaging", "rware-": "rware"}
"""The packages that register multi-agent Gymnasium envs, by the prefix of their ids."""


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
