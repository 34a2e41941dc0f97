"""The adapter that `env.library: vmas` selects."""

from shapewright.component import EnvAdapter, Recipe, recipe


class Vmas(EnvAdapter):
    """A VMAS scenario, stepped as one batch. Give its name as `id`, or its class as `target`."""

    name = "vmas"
    takes_wrappers = True
    follows_device = True
    habits = ()

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.vmas.simulator.VmasSimulator")
