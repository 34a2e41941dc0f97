"""Finds user modules that a run imports by a computed name, which no static search can see."""

import sys
from collections import defaultdict
from collections.abc import Collection
from importlib.machinery import SourceFileLoader
from pathlib import Path

from shapewright.config import Config
from shapewright.usercode.discovery import (
    Module,
    find_sources,
    holds_secrets,
    imported_by,
    is_users,
)

_names_by_project: dict[tuple[str, ...], set[str]] = defaultdict(set)
"""Shared by the runs of a process, since only the first run really imports a module."""


class LateImports:
    """Watches `sys.modules` for the user's modules, from the moment of its creation."""

    def __init__(self, config: Config) -> None:
        self._names = _names_by_project[*config.folders[:1], *imported_by(config.resolved.values)]
        self._inspected = set(sys.modules)

    def names(self) -> set[str]:
        for name in sys.modules.keys() - self._inspected:
            self._inspected.add(name)
            loader = getattr(getattr(sys.modules.get(name), "__spec__", None), "loader", None)
            path = loader.path if type(loader) is SourceFileLoader else None
            if path and is_users(name, path) and not holds_secrets(name):
                self._names.add(name)
        return self._names


def imported_sources(names: Collection[str]) -> dict[str, Module]:
    """Reads imported modules from the folders that they were imported from."""
    roots = []
    for name in sys.modules.keys() & names:
        file = Path(str(sys.modules[name].__file__))
        roots.append(str(file.parents[name.count(".") + (file.stem == "__init__")]))
    return find_sources(names, roots)
