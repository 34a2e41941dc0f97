"""Finds components by name.

A package joins through the entry point group `shapewright.plugins`. If it has a list
`COMPONENT_MODULES`, only those modules are imported. Otherwise all of its modules are imported,
except private ones and those whose name ends in `_impl`, which may import torch.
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
    "A package that offers components could not be imported, or gives a component a name that "
    "another one has. Mend or uninstall it.",
)

C = TypeVar("C", bound=Component)


def components(family: type[C]) -> dict[str, type[C]]:
    """The installed transforms, models, algorithms or env adapters, by name."""
    found: dict[str, type[C]] = {}
    for component in _installed():
        if issubclass(component, family):
            first = found.setdefault(component.name, component)
            if first is not component:
                both = f"{first.__module__} and {component.__module__}"
                raise Fault(BROKEN_PLUGIN(f"{both} both offer `{component.name}`"))
    return dict(sorted(found.items()))


def all_codes() -> dict[str, Code]:
    """Every code that is defined once the plugins are imported, in order."""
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
        found = (child.name for child in pkgutil.iter_modules(getattr(module, "__path__", ())))
        children = [child for child in found if not child.endswith("_impl") and child[0] != "_"]
    for child in children:
        yield from _modules(f"{name}.{child}")
