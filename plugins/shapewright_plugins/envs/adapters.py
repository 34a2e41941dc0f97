"""The env libraries that `env.library` can name."""

from typing import Any

from shapewright.component import EnvAdapter, EnvSource, Recipe, recipe
from shapewright.component.env_adapter import Habits
from shapewright_plugins.twins.coverage import twin_of

PACKAGES = {"Foraging-": "lbforaging", "rware-": "rware"}
"""The packages that register Gymnasium envs of several agents, by how their ids start."""


def package_of(id: str) -> str | None:
    return next((package for start, package in PACKAGES.items() if id.startswith(start)), None)


class _Wrappable(EnvAdapter):
    takes_wrappers = True


class _Farama(_Wrappable):
    is_plain = True
    lends = True

    @property
    def drawing(self) -> dict[str, Any]:
        return {"render_mode": "rgb_array"}


class PettingZoo(_Farama):
    """An env of PettingZoo's parallel API or, with `turn_based`, of its AEC API."""

    name = "pettingzoo"
    has_turns = True
    habits = tuple(name for name in Habits.model_fields if name != "time_limit")

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.pettingzoo_impl.simulator")

    def twin(self, source: EnvSource) -> Recipe | str | None:
        return twin_of(source)


class Vmas(_Wrappable):
    """A VMAS scenario, stepped as one batch. `id` is its name, or `target` its class."""

    name = "vmas"
    follows_device = True
    habits = ()

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.vmas_impl.VmasSimulator")


class TorchRl(_Wrappable):
    """A TorchRL `EnvBase`, batched or not. The agents of a group `g` are `g_0`, `g_1`, ..."""

    name = "torchrl"
    has_registry = False

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.torchrl_impl.TorchRlSimulator")


class Gymnasium(_Farama):
    """A Gymnasium env: of one agent or, if its spaces are Tuples, of one for each entry."""

    name = "gymnasium"
    habits = ("respawn", "autoreset", "reseed", "time_limit", "ignore")

    @classmethod
    def has_one_agent(cls, id: str | None) -> bool:
        """An id that needs no module to register it is one of Gymnasium's own."""
        return bool(id and ":" not in id and not package_of(id))

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.gymnasium_impl.simulator")


class Arrays(_Wrappable):
    """A `target` that steps all envs at once, in numpy, Numba or C. It is given `num_envs`."""

    name = "arrays"
    has_registry = False
    gives_arrays = True
    habits = ("ignore",)

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.arrays_impl.array_env")
