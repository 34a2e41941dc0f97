"""The env libraries that `env.library` can name."""

from shapewright.component import EnvAdapter, Recipe, recipe


class PettingZoo(EnvAdapter):
    """An env of PettingZoo's parallel API."""

    name = "pettingzoo"

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.pettingzoo_impl.ParallelSimulator")


class TorchRl(EnvAdapter):
    """A TorchRL `EnvBase` with no batch axes. The agents of a group `g` are `g_0`, `g_1`, ..."""

    name = "torchrl"
    has_registry = False

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.torchrl_impl.TorchRlSimulator")


class Gymnasium(EnvAdapter):
    """A Gymnasium env: one group of one agent."""

    name = "gymnasium"
    single_agent = True

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.gymnasium_impl.GymnasiumSimulator")
