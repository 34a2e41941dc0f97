"""The one loader: for `check`, for Hydra's jobs, and for launchers' processes."""

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from shapewright.config.complaints import CANNOT_COMPOSE, reporting
from shapewright.config.composed import Config
from shapewright.config.document import Document, read_document
from shapewright.config.merging import Written, select
from shapewright.config.overrides import as_document, origin_of, parse
from shapewright.config.resolving import Resolved, resolve
from shapewright.config.source import (
    GivenFile,
    YamlSource,
    is_choice,
    opened,
    shipped_configs,
)
from shapewright.diagnostics import Code, Diagnostic, Fault

UNWANTED_SWEEP = Code(
    "S107",
    "an override has several values where one is needed",
    "Commas outside brackets make a sweep. `check` takes sweeps, and `run` takes them with `-m`.",
)

T = TypeVar("T")


class _Repository(ConfigRepository):
    """Hydra's search path, with every folder on it read through YamlSource."""

    def __init__(self, search_path: ConfigSearchPath, file: Path | None) -> None:
        self.file = file
        super().__init__(search_path)

    def initialize_sources(self, config_search_path: ConfigSearchPath) -> None:
        super().initialize_sources(config_search_path)
        for place, source in enumerate(self.sources):
            if source.scheme() == "file":
                self.sources[place] = YamlSource(source.provider, source.full_path())
            elif source.scheme() == "pkg" and source.provider != "hydra":
                self.sources[place] = YamlSource(source.provider, f"file://{_folder(source.path)}")
        if self.file:
            self.sources.insert(-1, GivenFile("FILE", f"file://{self.file}"))


class Loader(ConfigLoaderImpl):
    """Composes the shipped configs, a folder of the user's own, and an experiment file."""

    def __init__(
        self, file: Path | None = None, config_dir: Path | None = None, config_name: str = "config"
    ) -> None:
        version.setbase("1.3")
        setup_globals()
        search_path = create_config_search_path(f"file://{shipped_configs()}")
        if config_dir:
            # Ahead of the shipped folder, or a user's `env/kaz.yaml` would be ignored silently.
            anchor = SearchPathQuery(provider="main")
            search_path.prepend("command-line", f"file://{config_dir.absolute()}", anchor)
        super().__init__(search_path)
        self.file = file.absolute() if file else None
        self.folders: tuple[str, ...] = (str(self.file.parent),) if self.file else ()
        self.config_name = config_name
        self.repository = _Repository(search_path, self.file)
        self._merged: dict[tuple[str, ...], Written] = {}

    def compose(self, overrides: Sequence[str]) -> Config:
        """One experiment's config. Raises a Fault where there is nothing to check further."""
        written = self._written(_for_all(parse, overrides))
        try:
            resolved = resolve(written.tree)
        except Fault as fault:
            broken = {key for each in fault.diagnostics for key in each.keys}
            unresolved = Config(written, Resolved({}, {}, broken=broken))
            raise Fault(*map(unresolved.locate, fault.diagnostics)) from None
        return Config(written, resolved, self.folders)

    def load_configuration(
        self,
        config_name: str | None,
        overrides: list[str],
        run_mode: RunMode,
        from_shell: bool = True,
        validate_sweep_overrides: bool = True,
    ) -> DictConfig:
        """Hydra's own settings, composed by Hydra, beside the experiment as `compose` has it."""
        parsed = _for_all(parse, overrides)
        hydras = [each for each in parsed if self._is_for_hydra(each)]
        with reporting(_lines(hydras), self.repository, self.file):
            config = super().load_configuration(
                config_name, _lines(hydras), run_mode, from_shell, validate_sweep_overrides
            )
        if run_mode == RunMode.RUN or not any(each.is_sweep_override() for each in hydras):
            single = [e for e in parsed if run_mode == RunMode.RUN or not e.is_sweep_override()]
            with open_dict(config):
                config.merge_with(self._written(single).tree)
        task = [each for each in parsed if not each.is_hydra_override()]
        naming = config.hydra.job.config.override_dirname
        config.hydra.overrides.task = _lines(task)
        config.hydra.job.override_dirname = get_overrides_dirname(
            task, naming.exclude_keys, naming.item_sep, naming.kv_sep
        )
        return config

    def check_hydras_settings(self, overrides: Sequence[str]) -> None:
        """Raises a Fault if Hydra would. Composing them takes time, so only if any is set."""
        own = [text for text in overrides if parse(text).is_hydra_override()]
        if own or (self.file and "hydra" in read_document(self.file).values):
            settings = self.load_configuration(self.config_name, own, RunMode.MULTIRUN).hydra
            for section in ("run", "sweep"):
                folder = OmegaConf.to_container(settings[section])
                if not isinstance(select(folder, "dir"), str | int):
                    raise Fault(CANNOT_COMPOSE(f"`hydra.{section}.dir` is not a folder's name"))

    def listed_sweeps(self, overrides: Sequence[str]) -> list[str]:
        """The overrides that FILE lists in `hydra.sweeper.params`, then the given ones."""
        values = read_document(self.file).values if self.file else {}
        params = select(values, "hydra.sweeper.params")
        listed = params.items() if isinstance(params, dict) else ()
        return [*(f"{key}={value}" for key, value in listed), *overrides]

    def presets(self, group: str) -> list[str]:
        return self.repository.get_group_options(group)

    def _is_for_hydra(self, override: Override) -> bool:
        """Whether an override chooses a preset or sets one of Hydra's own keys."""
        name = override.key_or_group
        is_group = bool(name) and "." not in name and self.repository.group_exists(name)
        return override.is_hydra_override() or (is_group and not isinstance(override._value, dict))

    def _written(self, overrides: list[Override]) -> Written:
        for override in overrides:
            if override.is_sweep_override():
                raise Fault(
                    UNWANTED_SWEEP(
                        f"`{override.key_or_group}` is given several values",
                        override.key_or_group,
                        help="`run -m` takes a sweep; a number has no commas, a list is `[a,b]`",
                        origin=origin_of(override.input_line or ""),
                    )
                )
        hydras = [each for each in overrides if self._is_for_hydra(each)]
        choices = tuple(_lines(hydras))
        if choices not in self._merged:
            self._merged[choices] = self._merge_files(hydras)
        written = self._merged[choices].next_layer()

        def apply(override: Override) -> None:
            if override.is_delete():
                written.delete(override.key_or_group, origin_of(override.input_line or ""))
            else:
                written.merge(as_document(override, written.tree))

        _for_all(apply, [each for each in overrides if each not in hydras])
        return written

    def _merge_files(self, choices: list[Override]) -> Written:
        with reporting(_lines(choices), self.repository, self.file):
            _, repository = self._parse_overrides_and_create_caching_repo(
                self.config_name, _lines(choices)
            )
        with reporting(_lines(choices), repository, self.file):
            defaults = create_defaults_list(repository, self.config_name, choices, True, False)
        documents = opened(repository.get_sources())
        written = Written()
        for default in defaults.defaults:
            path, package = default.config_path or "", default.package or ""
            if path in documents and not package.startswith("hydra"):
                written = written.next_layer()
                written.merge(_placed(documents[path], package))
        return written


def _folder(package: str) -> Path:
    """Where a package is, found without importing it. Nothing lies below the null device."""
    top, *inner = package.replace("/", ".").split(".")
    spec = find_spec(top) if top.isidentifier() else None
    roots = [Path(root, *inner) for root in (spec and spec.submodule_search_locations) or ()]
    return next((root for root in roots if root.is_dir()), Path(os.devnull, top))


def _for_all(function: Callable[[Any], T], items: Sequence[object]) -> list[T]:
    """Raises one Fault for all the items that fail."""
    results: list[T] = []
    problems: list[Diagnostic] = []
    for item in items:
        try:
            results.append(function(item))
        except Fault as fault:
            problems += fault.diagnostics
    if problems:
        raise Fault(*problems)
    return results


def _lines(overrides: list[Override]) -> list[str]:
    return [override.input_line or "" for override in overrides]


def _placed(document: Document, package: str) -> Document:
    """A file's values under the key where its package puts them."""
    if package and document.path:
        document = read_document(document.path, package)
    values: dict[str, Any] = {
        key: value for key, value in document.values.items() if key not in ("defaults", "hydra")
    }
    if not package:
        settings = {key: value for key, value in values.items() if not is_choice(key, value)}
        return Document(settings, document.origins)
    for part in reversed(package.split(".")):
        values = {part: values}
    origins = {f"{package}.{key}": origin for key, origin in document.origins.items()}
    first = next(iter(origins.values()), None)
    return Document(values, {package: first, **origins} if first else {})
