"""Identifies a study's run by its settings and code, to tell whether a stored run is current."""

from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from shapewright.config import Config
from shapewright.config.merging import leaves
from shapewright.diagnostics import Fault
from shapewright.reporting.settings import NO_EFFECT
from shapewright.runs.provenance import variable_digests
from shapewright.usercode.copies import digest_of, read_copy
from shapewright.usercode.discovery import Module, find_sources, imported_by


class Identities:
    """Reads the user's code once, so that a study runs one version of it however long it takes."""

    def __init__(self) -> None:
        self.code: dict[str, Module] = {}
        """The user's modules that the configs so far have named, with those that they import."""
        self._code_digests: dict[tuple[str, ...], str | None] = {}
        self._is_current: dict[tuple[str, bytes | None], bool] = {}

    def digest(self, config: Config) -> str:
        """Returns a digest of everything that decides a config's results, apart from its seed."""
        targets = tuple(imported_by(config.resolved.values))
        if targets not in self._code_digests:
            modules = find_sources(targets, config.folders, known=self.code, is_limited=False)
            self.code |= modules
            self._code_digests[targets] = digest_of(modules)
        settings = []
        for key, value in sorted(leaves(config.written.tree)):
            if not NO_EFFECT.fullmatch(key):
                # A value counts as it is written, since `${now:...}` would differ at each launch.
                sources = config.sources(key) if "${" in str(value) else ()
                read = [
                    config.printable_value(s)
                    for s in sources
                    if s != "seed" and NO_EFFECT.fullmatch(s)
                ]
                settings.append((key, value, read))
        parts = settings, self._code_digests[targets], sorted(variable_digests(config).items())
        return f"d{sha256(repr(parts).encode()).hexdigest()[:15]}"  # the letter keeps it text

    def has_current_code(self, copy: Path) -> bool:
        """Returns whether all modules in a run's `code/` are as they are today.

        That includes the modules which it imported only while training, and which no digest covers.
        """
        modules: dict[str, Module] = {}
        with suppress(Fault):  # the run itself reports the damage
            modules = read_copy(copy)
        for name, module in modules.items():
            if (name, module.text) not in self._is_current:
                today = self.code.get(name, module)
                if name not in self.code and module.path.is_file():
                    today = module._replace(text=module.path.read_bytes())
                self._is_current[name, module.text] = digest_of({name: today}) == digest_of(
                    {name: module}
                )
        return all(self._is_current[name, module.text] for name, module in modules.items())
