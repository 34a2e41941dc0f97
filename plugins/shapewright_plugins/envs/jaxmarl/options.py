"""The adapter that `env.library: jaxmarl` selects."""

from shapewright.component import EnvAdapter, Recipe, recipe


class JaxMarl(EnvAdapter):
    """A JaxMARL env, by its `id` or its class as `target`. One compiled call steps all envs."""

    name = "jaxmarl"
    takes_wrappers = True
    probed_last = True
    habits = ("time_limit",)

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.jaxmarl.making.simulator")
