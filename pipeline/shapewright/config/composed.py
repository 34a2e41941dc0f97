"""A composed config, which maps each key back to the line or override that set it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from shapewright.config.merging import ALIAS, Setting, Written, select, walk
from shapewright.config.resolving import Resolved, references
from shapewright.diagnostics import Diagnostic, Fault, Origin, Size


@dataclass(frozen=True)
class Config:
    """An experiment's values, each with the place where it was set."""

    written: Written
    resolved: Resolved
    folders: tuple[str, ...] = ()
    """The experiment file's folder, if any, where relative paths and user modules are looked up."""
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For a stored run: its option defaults by section, which replace this version's defaults."""
    run_folder: Path | None = None
    """A stored run's folder, which holds copies of the policies that it loaded from other runs."""

    def value(self, key: str) -> Any:
        """Returns the value at a dotted key with `${...}` resolved, or MISSING if it is not set."""
        return select(self.resolved.values, key)

    def printable_value(self, key: str) -> Any:
        """Returns a value that is safe to print: `${oc.env:...}` is left unresolved."""
        return select(self.resolved.public, key)

    def history(self, key: str) -> tuple[Setting, ...]:
        """Returns every assignment to a key, oldest first."""
        return self.written.history.get(key, ())

    def places(self, key: str) -> list[Path]:
        """Returns the folders to search for the relative path at `key`, in order of priority."""
        setters = [setting.origin.file for setting in self.history(key)[-1:]]
        folders = [Path(name).absolute().parent for name in setters if name]
        return list(dict.fromkeys([*folders, *map(Path, self.folders), Path.cwd()]))

    def locate(self, diagnostic: Diagnostic) -> Diagnostic:
        """Returns the diagnostic with the file line or override that caused it, and with notes on
        where the axis sizes that it mentions were set."""
        keys = tuple(sorted(map(self.canonical, diagnostic.keys), key=self.layer, reverse=True))
        origin = diagnostic.origin or (self.origin(keys[0]) if keys else None)
        traced = [self._trace(size) for size in dict.fromkeys(diagnostic.sizes)]
        notes = (*filter(None, traced), *diagnostic.notes)
        return replace(diagnostic, keys=keys, origin=origin, sizes=(), notes=notes)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Adds the responsible file line or override to each error of a Fault in the block."""
        try:
            yield
        except Fault as fault:
            raise Fault(*map(self.locate, fault.diagnostics)) from fault.__cause__

    def canonical(self, key: str) -> str:
        """Returns the key where a value is really written: `b.x` for `a.x`, given `a: ${b}`."""
        parts = key.split(".")
        for stop in range(1, len(parts) + 1):
            prefix = ".".join(parts[:stop])
            value = select(self.written.tree, prefix)
            if prefix in self.resolved.broken:
                break
            if isinstance(value, str) and (alias := ALIAS.fullmatch(value)):
                return self.canonical(".".join([alias[1], *parts[stop:]]))
        return key

    def sources(self, key: str) -> list[str]:
        """Returns `key` and every key that its value reads through `${...}`, even indirectly."""
        keys = [key]
        for source in keys:
            for inner, value in walk(select(self.written.tree, source), source):
                keys += [name for name in references(inner, value) if name not in keys]
        return keys

    def layer(self, key: str) -> int:
        """Returns the rank in merge order of the last file or override to set `key`, or -1."""
        settings = self.history(key)
        return settings[-1].layer if settings else -1

    def origin(self, key: str) -> Origin | None:
        """Returns where a key, or else the nearest section around it, was last set."""
        while key and not self.history(key):
            key = key.rpartition(".")[0]
        return self.history(key)[-1].origin if key else None

    def _trace(self, size: Size) -> str | None:
        key = self.canonical(size.key)
        if not self.history(key):
            return None
        note = f"{size.text} comes from {self.origin(key)}"
        later = [source for source in self.sources(key) if self.layer(source) > self.layer(key)]
        origins = dict.fromkeys(str(self.origin(source)) for source in later)
        return f"{note}, with {' and '.join(origins)}" if origins else note
