"""Keeps each run's user modules separate, so that two runs can both have a `layers.py`."""

import builtins
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import decode_source, resolve_name
from types import ModuleType
from typing import Any

from shapewright import machine
from shapewright.usercode.discovery import Module, imports_of

_STARTED = time.time() - (time.monotonic() - machine.IMPORTED)


class Scope(MetaPathFinder):
    """A set of user modules that are in `sys.modules` only while the scope is active.

    An `import` statement inside one of these modules reactivates the scope whenever it runs.
    """

    def __init__(self) -> None:
        self.sources: dict[str, Module] = {}
        self.targets: set[str] = set()
        """Names from configs, like `nets.MyNet`, whose modules this scope already has."""
        self._modules: dict[str, ModuleType] = {}
        self._packages: set[str] = set()
        self._hidden: dict[str, ModuleType] | None = None
        """Modules displaced from `sys.modules` while this scope is active. None if inactive."""

    @property
    def is_active(self) -> bool:
        return self._hidden is not None

    def add(self, sources: Mapping[str, Module]) -> None:
        """Adds modules, reusing any module that is already imported from identical source.

        So a script that imports its own class finds the same class object in a loaded policy.
        """
        if not (new := {name: s for name, s in sources.items() if name not in self.sources}):
            return
        if is_active := self.is_active:
            self._leave()
        self.sources |= new
        packages = set(map(_package_of, new)) - self._packages
        self._modules |= _imported(packages & self._sharable())
        self._packages |= packages
        if is_active:
            self._enter()

    def _sharable(self) -> set[str]:
        """Returns this scope's packages that are already imported from identical source code."""
        loaded = {name: sys.modules[name] for name in self.sources if name in sys.modules}
        stale = {
            _package_of(name)
            for name, source in self.sources.items()
            if not (self._matches(name, loaded[name]) if name in loaded else source.is_current())
        }
        sharable = set(map(_package_of, loaded)) - stale
        while stale and sharable:
            importers = (name for name in loaded if _package_of(name) in sharable)
            needs = ((n, needed) for n in importers for needed in imports_of(n, self.sources[n]))
            stale = {_package_of(name) for name, needed in needs if _package_of(needed) in stale}
            sharable -= stale
        return sharable

    def _matches(self, name: str, module: ModuleType) -> bool:
        """Returns whether an imported module has the same source as this scope's `name`."""
        source = self.sources[name]
        if name in self._modules:
            return module is self._modules[name]
        if loader := _loader(module):
            others = loader.scope.sources
            return all(others.get(n, s)[:2] == s[:2] for n, s in self.sources.items())
        if source.text is None:
            return str(source.path) in getattr(module, "__path__", ())
        is_same_file = getattr(module, "__file__", None) == str(source.path) and source.is_current()
        return is_same_file and source.path.stat().st_mtime < _STARTED

    @contextmanager
    def active(self) -> Iterator[None]:
        if self.is_active:
            yield
            return
        self._enter()
        try:
            yield
        finally:
            self._leave()

    def _enter(self) -> None:
        self._hidden = _swap(self._packages, self._modules)
        sys.meta_path.insert(0, self)

    def _leave(self) -> None:
        hidden, self._hidden, self._modules = self._hidden or {}, None, _imported(self._packages)
        sys.meta_path.remove(self)
        is_nested = any(isinstance(finder, Scope) for finder in sys.meta_path)
        if is_nested or not self._may_stay(hidden):
            _swap(self._packages, hidden)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (source := self.sources.get(name)) is None:
            return None
        spec = ModuleSpec(name, _SourceLoader(source, self), origin=str(source.path))
        spec.has_location = source.text is not None
        if source.package_folder:
            spec.submodule_search_locations = [str(source.package_folder)]
        return spec

    def import_(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """The `__import__` of this scope's modules, so that they import their own run's code."""
        if not level and _package_of(name) not in self._packages:
            return builtins.__import__(name, globals, locals, fromlist, level)
        if not self.is_active:  # an import inside `forward` runs at every step, so it must be fast
            full_name = resolve_name("." * level + name, str((globals or {}).get("__package__")))
            module = self._modules.get(full_name)
            if module and all(hasattr(module, member) for member in fromlist or ()):
                return module if fromlist else self._modules[_package_of(full_name)]
        with self.active():
            return builtins.__import__(name, globals, locals, fromlist, level)

    def _may_stay(self, hidden: Mapping[str, ModuleType]) -> bool:
        """Returns whether this scope's modules may stay in `sys.modules`, for pickle and Numba.

        Not if their files changed, or if they displaced (`hidden`) the calling script's imports.
        """
        if all(module is self._modules.get(name) for name, module in hidden.items()):
            if hidden.keys() == self._modules.keys():
                return True
        elif any(name in self.sources and not _loader(other) for name, other in hidden.items()):
            return False
        return all(source.is_current() for source in self.sources.values())


class _SourceLoader(Loader):
    """Executes a module's source. Tracebacks name the original file if it is unchanged."""

    def __init__(self, source: Module, scope: Scope) -> None:
        self._source, self.scope = source, scope

    def exec_module(self, module: ModuleType) -> None:
        source = self._source
        file = source.copy if source.copy and not source.is_current() else source.path
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self.scope.import_}
        exec(compile(source.text or b"", file, "exec", dont_inherit=True), vars(module))

    def get_source(self, name: str) -> str:
        return decode_source(self._source.text or b"")


def _loader(module: ModuleType | None) -> _SourceLoader | None:
    loader = getattr(getattr(module, "__spec__", None), "loader", None)
    return loader if isinstance(loader, _SourceLoader) else None


def _package_of(name: str) -> str:
    return name.partition(".")[0]


def _imported(packages: set[str]) -> dict[str, ModuleType]:
    modules = sys.modules.copy() if packages else {}
    return {name: module for name, module in modules.items() if _package_of(name) in packages}


def _swap(packages: set[str], modules: Mapping[str, ModuleType]) -> dict[str, ModuleType]:
    """Replaces the packages' entries in `sys.modules` with `modules`, and returns the old ones."""
    removed = {name: sys.modules.pop(name) for name in _imported(packages)}
    sys.modules.update(modules)
    return removed
