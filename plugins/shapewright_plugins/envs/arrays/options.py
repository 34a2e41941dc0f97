"""The adapter that `env.library: arrays` selects."""

from shapewright.component import EnvAdapter, Recipe, recipe


class Arrays(EnvAdapter):
    """Your own env class, named in `target`, which steps `num_envs` envs at once on arrays."""

    name = "arrays"
    takes_wrappers = True
    has_registry = False
    gives_arrays = True
    habits = ("ignore",)

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.arrays.making.array_env")
