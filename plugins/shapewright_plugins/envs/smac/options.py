"""The adapter that `env.library: smac` selects."""

from shapewright.component import EnvAdapter, Recipe, recipe


class Smac(EnvAdapter):
    """An env with PyMARL's interface, such as SMAC's `StarCraft2Env`, named in `target`."""

    name = "smac"
    has_registry = False
    takes_wrappers = True
    is_plain = True
    lends = True
    habits = ("reseed", "ignore", "time_limit")

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.smac.simulator.SmacSimulator")
