"""The one loader: for `check`, for Hydra's jobs, and for launchers' processes."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.core.utils import JobRuntime, setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from shapewright.config.complaints import CANNOT_COMPOSE, reporting
from shapewright.config.composed import Config
from shapewright.config.document import Document, read_document
from shapewright.config.job_values import APP, as_current, as_first_job
from shapewright.config.merging import Written, select
from shapewright.config.overrides import as_document, origin_of, parse
from shapewright.config.repository import SEARCHPATH, Repository, searchpath_overrides
from shapewright.config.resolving import Resolved, reads_hydra, resolve
from shapewright.config.source import FILE_GROUP, GIVEN, is_choice, opened, shipped_configs
from shapewright.diagnostics import Code, Diagnostic, Fault

UNWANTED_SWEEP = Code(
    "S107",
    "an override has several values where one is needed",
    "Commas outside brackets make a sweep. `check` takes sweeps, and `run` takes them with `-m`.",
)

T = TypeVar("T")


class _Files(NamedTuple):
    """The files of one choice of presets, merged."""

    written: Written
    sets_hydra: bool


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
        self.repository = Repository(search_path, self.file)
        self._merged: dict[tuple[str, ...], _Files] = {}
        self._hydras: dict[tuple[str, ...], DictConfig] = {}
        self._searched: list[str] | None = None

    def compose(self, overrides: Sequence[str]) -> Config:
        """One experiment's config. Raises a Fault where there is nothing to check further."""
        written = self._written(self._parsed(overrides))
        is_early = not HydraConfig.initialized() and reads_hydra(written.tree)
        try:
            with as_first_job(self.for_hydra(overrides)) if is_early else nullcontext():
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
        parsed = self._parsed(overrides)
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

    def for_hydra(self, overrides: Sequence[str]) -> DictConfig:
        """The config from which Hydra would start a run or a sweep of this command line."""
        JobRuntime().set("name", APP)
        return self.load_configuration(self.config_name, list(overrides), RunMode.MULTIRUN)

    def hydras_setting(self, overrides: Sequence[str], key: str) -> Any:
        """One of Hydra's own settings, or None. They are composed once for each command line."""
        if tuple(overrides) not in self._hydras:
            self._hydras[tuple(overrides)] = self.for_hydra(overrides)
        with as_current(config := self._hydras[tuple(overrides)]):
            return OmegaConf.select(config.hydra, key, throw_on_resolution_failure=False)

    def check_hydras_settings(self, overrides: Sequence[str]) -> None:
        """Raises a Fault if Hydra would."""
        for section in ("run", "sweep"):
            folder = OmegaConf.to_container(self.hydras_setting(overrides, section))
            if not isinstance(select(folder, "dir"), str | int):
                raise Fault(CANNOT_COMPOSE(f"`hydra.{section}.dir` is not a folder's name"))

    def listed_sweeps(self, overrides: Sequence[str]) -> list[str]:
        """The overrides that `hydra.sweeper.params` lists, then the given ones."""
        params = self.hydras_setting(overrides, "sweeper.params")
        if not isinstance(params, DictConfig):
            return list(overrides)
        config = self._hydras[tuple(overrides)]
        with as_current(config), reporting(list(overrides), self.repository, self.file):
            return [*(f"{key!s}={value}" for key, value in params.items()), *overrides]

    def files_set_hydra(self, overrides: Sequence[str]) -> bool:
        """Whether the files that these overrides choose change any of Hydra's shipped settings."""
        return self._files(self._parsed(overrides)).sets_hydra

    def presets(self, group: str, overrides: Sequence[str] = ()) -> list[str]:
        with suppress(Fault):  # composing a config reports it
            self.search(overrides)
        return self.repository.get_group_options(group)

    def search(self, overrides: Sequence[str]) -> None:
        """Looks for presets from now on where `hydra.searchpath` says, given these overrides."""
        given = [text for text in overrides if text.partition("=")[0] == SEARCHPATH]
        if given != self._searched:
            repository = Repository(self.config_search_path, self.file)
            with reporting(given, repository, self.file):
                setters = searchpath_overrides(given, self.file)
                super()._process_config_searchpath(self.config_name, setters, repository)  # type: ignore[arg-type]
            self.repository, self._searched = repository, given

    def _process_config_searchpath(self, *_: object, **__: object) -> None:
        """Does nothing, since `search` has extended the path once for all that reads it."""

    def _parsed(self, overrides: Sequence[str]) -> list[Override]:
        parsed = _for_all(parse, overrides)
        self.search(overrides)
        return parsed

    def _is_for_hydra(self, override: Override) -> bool:
        """Whether an override chooses a preset or sets one of Hydra's own keys."""
        name = override.key_or_group
        # A run's folder `code/` holds modules, and is no group of presets.
        is_group = (
            name not in ("", "code") and "." not in name and self.repository.group_exists(name)
        )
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
        written = self._files(overrides).written.next_layer()

        def apply(override: Override) -> None:
            if override.is_delete():
                written.delete(override.key_or_group, origin_of(override.input_line or ""))
            else:
                written.merge(as_document(override, written.tree))

        _for_all(apply, [each for each in overrides if not self._is_for_hydra(each)])
        return written

    def _files(self, overrides: list[Override]) -> _Files:
        choices = [each for each in overrides if self._is_for_hydra(each)]
        if (key := tuple(_lines(choices))) not in self._merged:
            self._merged[key] = self._merge_files(choices)
        return self._merged[key]

    def _merge_files(self, choices: list[Override]) -> _Files:
        repository = CachingConfigRepository(self.repository)
        with reporting(_lines(choices), repository, self.file):
            defaults = create_defaults_list(repository, self.config_name, choices, True, False)
        documents = opened(repository.get_sources())
        if self.file and GIVEN not in documents:
            message = f"the config `{self.config_name}` has no place for `{self.file.name}`"
            fix = f"add `- optional {FILE_GROUP}: given` to its `defaults`"
            raise Fault(CANNOT_COMPOSE(message, help=fix))
        shipped = read_document(shipped_configs() / "config.yaml").values["hydra"]
        chosen = defaults.overrides.known_choices
        sets_hydra = any(chosen.get(f"hydra/{part}") != "basic" for part in ("launcher", "sweeper"))
        written = Written()
        for default in defaults.defaults:
            path, package = default.config_path or "", default.package or ""
            if path in documents and package.startswith("hydra"):
                sets_hydra = True
            elif path in documents:
                sets_hydra |= documents[path].values.get("hydra", shipped) != shipped
                written = written.next_layer()
                written.merge(_placed(documents[path], package))
        return _Files(written, sets_hydra)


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
