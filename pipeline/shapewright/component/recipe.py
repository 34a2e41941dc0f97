"""Recipes: plain data that `hydra.utils.instantiate` turns into objects."""

from typing import Any

Recipe = dict[str, Any]


def recipe(target: str, /, **arguments: Any) -> Recipe:
    """Returns a recipe that calls `target` with the arguments, which may be recipes too."""
    return {"_target_": target, **arguments}


def deferred(target: str, /, **arguments: Any) -> Recipe:
    """Returns a recipe that builds `functools.partial(target, **arguments)`."""
    return recipe(target, _partial_=True, **arguments)
