"""Finds installed components by name.

A plugin package registers in the entry point group `shapewright.plugins`. If the package has a list
`COMPONENT_MODULES`, only those modules are imported. Otherwise all its modules are imported, except
private modules and those whose name ends in `_impl`, which may import torch.
"""

import pkgutil
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from types import ModuleType
from typing import TypeVar

from shapewright.component import Component
from shapewright.diagnostics import CODES, Code, Fault

BROKEN_PLUGIN = Code(
    "S112",
    "an installed plugin is broken",
    "A plugin package could not be imported, or defines a component whose name is already taken. "
    "Fix or uninstall the package.",
)

C = TypeVar("C", bound=Component)


def components(family: type[C]) -> dict[str, type[C]]:
    """Returns the installed components of a family, such as transforms or models, by name."""
    by_name: dict[str, type[C]] = {}
    for component in _installed():
        if issubclass(component, family):
            first = by_name.setdefault(component.name, component)
            if first is not component:
                both = f"{first.__module__} and {component.__module__}"
                raise Fault(BROKEN_PLUGIN(f"{both} both offer `{component.name}`"))
    return dict(sorted(by_name.items()))


def all_codes() -> dict[str, Code]:
    """Imports the plugins, and returns every diagnostic code, sorted by id."""
    _installed()
    return dict(sorted(CODES.items()))


@cache
def _installed() -> tuple[type[Component], ...]:
    modules: list[ModuleType] = []
    for entry in entry_points(group="shapewright.plugins"):
        try:
            modules += _modules(entry.module)
        except Exception as error:
            message = f"the plugin `{entry.module}` cannot be imported: {error!r}"
            raise Fault(BROKEN_PLUGIN(message)) from error
    return tuple(
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type)
        and value.__module__ == module.__name__
        and issubclass(value, Component)
        and "name" in vars(value)
    )


def _modules(name: str) -> Iterator[ModuleType]:
    module = import_module(name)
    yield module
    if hasattr(module, "COMPONENT_MODULES"):
        children = module.COMPONENT_MODULES
    else:
        names = (child.name for child in pkgutil.iter_modules(getattr(module, "__path__", ())))
        children = [child for child in names if not child.endswith("_impl") and child[0] != "_"]
    for child in children:
        yield from _modules(f"{name}.{child}")
