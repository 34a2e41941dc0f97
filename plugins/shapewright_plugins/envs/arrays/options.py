"""The adapter that `env.library: arrays` selects."""

from shapewright.component import EnvAdapter, Recipe, recipe


class Arrays(EnvAdapter):
    """A `target` that steps all envs at once, in numpy, Numba or C. It is given `num_envs`."""

    name = "arrays"
    takes_wrappers = True
    has_registry = False
    gives_arrays = True
    habits = ("ignore",)

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.arrays.making.array_env")
