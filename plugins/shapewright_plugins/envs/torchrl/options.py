"""The adapter that `env.library: torchrl` selects."""

from shapewright.component import EnvAdapter, Recipe, recipe


class TorchRl(EnvAdapter):
    """A TorchRL `EnvBase`, batched or not. The agents of a group `g` are `g_0`, `g_1`, ..."""

    name = "torchrl"
    takes_wrappers = True
    has_registry = False

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.torchrl.simulator.TorchRlSimulator")
