"""Says for which `env.args` a twin can replace the original env."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from shapewright.component import EnvSource, Recipe, recipe


class Coverage(NamedTuple):
    """A twin's class path, and the `env.args` that it supports."""

    twin: str
    free: Collection[str]
    """The names of the env arguments that the twin supports with any value."""
    fixed: Mapping[str, Collection[Any]]
    """For each env argument that the twin supports only in part, the values that it supports."""

    def recipe_for(self, source: EnvSource) -> Recipe | str:
        """Returns the twin's recipe, or else the first argument that it does not support."""
        for name, value in source.args.items():
            if name not in self.free and value not in self.fixed.get(name, ()):
                return f"`{name}: {value}`"
        return recipe(f"shapewright_plugins.twins.{self.twin}")
