"""Turns recipes into objects, through Hydra."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from shapewright.component import Recipe
from shapewright.component.frozen import thaw
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD, MACHINE_LACKS

T = TypeVar("T")


def build(recipe: Recipe, /, **live: Any) -> Any:
    """`live` holds what no recipe can: other built objects.

    The call is made here and not by Hydra, which would copy those objects and wrap exceptions.
    """
    return prepared(recipe)(**live)


def prepared(recipe: Recipe) -> partial[Any]:
    """Returns a recipe's target with its arguments built and bound."""
    try:
        bound: partial[Any] = instantiate(thaw(recipe), _partial_=True, _convert_="all")
    except InstantiationException as error:
        raise _explained(error, recipe["_target_"]) from error
    return bound


def direct(function: Callable[..., T]) -> Callable[..., T]:
    """For a deferred recipe that is called at every step.

    Hydra's own partial looks its target over again at each call, which takes most of a millisecond.
    """
    if isinstance(function, partial):
        return partial(function.func, *function.args, **function.keywords)
    return function


def _explained(error: BaseException, target: str) -> Fault:
    while error.__cause__ and not isinstance(error, Fault):
        error = error.__cause__
    if isinstance(error, Fault):
        return error
    if isinstance(error, ModuleNotFoundError) and not target.startswith(f"{error.name}."):
        message = f"`{target}` needs the package `{error.name}`, which is not installed"
        return Fault(MACHINE_LACKS(message, help=f"run `pip install {error.name}`"))
    return Fault(CANNOT_BUILD(f"`{target}` cannot be built: {type(error).__name__}: {error}"))
