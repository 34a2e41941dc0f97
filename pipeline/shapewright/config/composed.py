"""A composed config, and the way from a key back to the line or override that set it."""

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
    """Where relative paths and targets are looked for first: that of FILE, if one was given."""
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """A stored run's, as in `Plan.defaults`. They hold where today's have changed."""
    run_folder: Path | None = None
    """That of a stored run, which holds copies of the policies that it has borrowed."""

    def value(self, key: str) -> Any:
        """The resolved value, or MISSING."""
        return select(self.resolved.values, key)

    def shown(self, key: str) -> Any:
        """The value as a message may quote it: what came from the environment stays there."""
        return select(self.resolved.public, key)

    def history(self, key: str) -> tuple[Setting, ...]:
        """Every setting of a key, oldest first."""
        return self.written.history.get(key, ())

    def places(self, key: str) -> list[Path]:
        """Returns where a relative path is looked for: by the file that sets it, by FILE, here."""
        setters = [setting.origin.file for setting in self.history(key)[-1:]]
        folders = [Path(name).absolute().parent for name in setters if name]
        return list(dict.fromkeys([*folders, *map(Path, self.folders), Path.cwd()]))

    def locate(self, diagnostic: Diagnostic) -> Diagnostic:
        """Points a diagnostic at whichever of its keys was set last, and traces its sizes."""
        keys = tuple(sorted(map(self.canonical, diagnostic.keys), key=self.layer, reverse=True))
        origin = diagnostic.origin or (self._origin(keys[0]) if keys else None)
        traced = [self._trace(size) for size in dict.fromkeys(diagnostic.sizes)]
        notes = (*filter(None, traced), *diagnostic.notes)
        return replace(diagnostic, keys=keys, origin=origin, sizes=(), notes=notes)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Points the Faults of the block at the config's lines."""
        try:
            yield
        except Fault as fault:
            raise Fault(*map(self.locate, fault.diagnostics)) from fault.__cause__

    def canonical(self, key: str) -> str:
        """The key under which a value is really written, when `key` passes through aliases."""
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
        """The key, and every key that its value is made from."""
        found = [key]
        for each in found:
            for inner, value in walk(select(self.written.tree, each), each):
                found += [name for name in references(inner, value) if name not in found]
        return found

    def layer(self, key: str) -> int:
        """Returns a number that is higher for a key that a later file or override has set."""
        settings = self.history(key)
        return settings[-1].layer if settings else -1

    def _origin(self, key: str) -> Origin | None:
        while key and not self.history(key):
            key = key.rpartition(".")[0]
        return self.history(key)[-1].origin if key else None

    def _trace(self, size: Size) -> str | None:
        key = self.canonical(size.key)
        if not self.history(key):
            return None
        note = f"{size.text} comes from {self._origin(key)}"
        later = [each for each in self.sources(key) if self.layer(each) > self.layer(key)]
        origins = dict.fromkeys(str(self._origin(each)) for each in later)
        return f"{note}, with {' and '.join(origins)}" if origins else note
