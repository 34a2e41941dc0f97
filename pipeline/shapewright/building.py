"""Builds objects from recipes with Hydra's `instantiate`."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from shapewright.component import Recipe
from shapewright.component.frozen import thaw
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD, MACHINE_LACKS

T = TypeVar("T")


def build(recipe: Recipe, /, **live: Any) -> Any:
    """Builds a recipe's object. `live` adds arguments that no recipe can hold, such as networks."""
    # The final call bypasses Hydra, which would copy `live` and wrap exceptions.
    return build_partial(recipe)(**live)


def build_partial(recipe: Recipe) -> partial[Any]:
    """Returns a recipe's class or function as a partial, with nested recipes already built."""
    # Passed as keywords, these options would make Hydra copy the recipe once more.
    config = {**thaw(recipe), "_partial_": True, "_convert_": "all"}
    try:
        return cast("partial[Any]", instantiate(config))
    except InstantiationException as error:
        raise _as_fault(error, recipe["_target_"]) from error


def plain_partial(function: Callable[..., T]) -> Callable[..., T]:
    """Converts Hydra's partial to a plain `functools.partial`, for a function called every step.

    Hydra's partial validates its target again on each call, which takes almost a millisecond.
    """
    if isinstance(function, partial):
        return partial(function.func, *function.args, **function.keywords)
    return function


def _as_fault(error: BaseException, target: str) -> Fault:
    while error.__cause__ and not isinstance(error, Fault):
        error = error.__cause__
    if isinstance(error, Fault):
        return error
    if isinstance(error, ModuleNotFoundError) and not target.startswith(f"{error.name}."):
        message = f"`{target}` needs the package `{error.name}`, which is not installed"
        return Fault(MACHINE_LACKS(message, help=f"run `pip install {error.name}`"))
    return Fault(CANNOT_BUILD(f"`{target}` cannot be built: {type(error).__name__}: {error}"))
