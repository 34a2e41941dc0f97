"""Recipes: plain data that `hydra.utils.instantiate` turns into objects."""

from typing import Any

Recipe = dict[str, Any]


def recipe(target: str, /, **arguments: Any) -> Recipe:
    """Calls `target` with the arguments when built. Arguments may be recipes themselves."""
    return {"_target_": target, **arguments}


def deferred(target: str, /, **arguments: Any) -> Recipe:
    """Builds `target` with the arguments bound, for the receiver to call."""
    return recipe(target, _partial_=True, **arguments)
