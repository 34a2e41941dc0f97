"""The config loader that `check`, Hydra's jobs and launcher processes all use."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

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
from omegaconf import DictConfig, OmegaConf, open_dict, read_write
from omegaconf.errors import OmegaConfBaseException

from shapewright.config.composed import Config
from shapewright.config.document import Document, read_document
from shapewright.config.hydra_errors import CANNOT_COMPOSE, reporting_hydra_errors
from shapewright.config.merging import MISSING, Written, select
from shapewright.config.overrides import as_document, origin_of, parse
from shapewright.config.resolving import READS_HYDRA, Resolved, resolve
from shapewright.config.source import (
    FILE_GROUP,
    GIVEN,
    SEARCHPATH,
    Repository,
    hydra_defaults,
    is_choice,
    opened,
    shipped_configs,
)
from shapewright.config.study_entries import STUDY, included_study, is_study, selected_entries
from shapewright.diagnostics import Code, Diagnostic, Fault

UNWANTED_SWEEP = Code(
    "S107",
    "an override has several values where one is needed",
    "Commas outside brackets make a sweep. `check` accepts sweeps, and so does `run -m`.",
)

T = TypeVar("T")
APP = "shapewright"


class Loader(ConfigLoaderImpl):
    """Composes the shipped configs, a folder of the user's own, and an experiment file.

    It reads each file once, so a loader that is sent to a job gives the configs that were checked.
    """

    def __init__(
        self, file: Path | None = None, config_dir: Path | None = None, config_name: str = "config"
    ) -> None:
        version.setbase("1.3")
        setup_globals()
        search_path = create_config_search_path(f"file://{shipped_configs()}")
        if config_dir:
            # Searched before the shipped folder, or a user's `env/kaz.yaml` would be ignored.
            anchor = SearchPathQuery(provider="main")
            search_path.prepend("command-line", f"file://{config_dir.absolute()}", anchor)
        super().__init__(search_path)
        self.file = file.absolute() if file else None
        self.folders: tuple[str, ...] = (str(self.file.parent),) if self.file else ()
        self.config_name = config_name
        self.repository: Repository = Repository(search_path, self.file)
        self._merged: dict[tuple[str, ...], tuple[Written, bool]] = {}
        self._searched: list[str] | None = None

    @cached_property
    def document(self) -> Document:
        """The experiment file's content. Raises a Fault if the file cannot be read."""
        return read_document(self.file) if self.file else Document({})

    def compose(self, overrides: Sequence[str]) -> Config:
        """Returns one experiment's config. Raises a Fault if it cannot be composed or resolved."""
        written = self._written(self._parsed(overrides))
        needs_job = not HydraConfig.initialized() and READS_HYDRA.search(str(written.tree))
        try:
            with _as_first_job(self.for_hydra(overrides)) if needs_job else nullcontext():
                resolved = resolve(written.tree)
        except Fault as fault:
            broken = {key for problem in fault.diagnostics for key in problem.keys}
            unresolved = Config(written, Resolved({}, {}, broken=broken))
            raise Fault(*map(unresolved.locate, fault.diagnostics)) from None
        return Config(written, resolved, self.folders)

    def load_configuration(
        self, config_name: Any, overrides: list[str], run_mode: RunMode, *args: Any, **kwargs: Any
    ) -> DictConfig:
        """Returns Hydra's settings plus our merged experiment. Hydra calls this to compose."""
        parsed = self._parsed(overrides)
        choices = list(filter(self._is_for_hydra, parsed))
        lines = _lines(choices)
        with reporting_hydra_errors(lines, self.repository, self.file):
            config = super().load_configuration(config_name, lines, run_mode, *args, **kwargs)
        if run_mode == RunMode.RUN or not any(map(Override.is_sweep_override, choices)):
            single = [o for o in parsed if run_mode == RunMode.RUN or not o.is_sweep_override()]
            with open_dict(config):
                config.merge_with(self._written(single).tree)
        task = [override for override in parsed if not override.is_hydra_override()]
        naming = config.hydra.job.config.override_dirname
        config.hydra.overrides.task = _lines(task)
        config.hydra.job.override_dirname = get_overrides_dirname(
            task, naming.exclude_keys, naming.item_sep, naming.kv_sep
        )
        return config

    def for_hydra(self, overrides: Sequence[str]) -> DictConfig:
        """Returns the config from which Hydra would start a run or a sweep with these overrides."""
        JobRuntime().set("name", APP)
        return self.load_configuration(self.config_name, list(overrides), RunMode.MULTIRUN)

    def files_set_hydra(self, overrides: Sequence[str]) -> bool:
        """Returns whether the files that these overrides select change any Hydra setting."""
        return self._files(self._parsed(overrides))[1]

    def presets(self, group: str, overrides: Sequence[str] = ()) -> list[str]:
        with suppress(Fault):  # `compose` reports the error
            self.search(overrides)
        return self.repository.get_group_options(group)

    def search(self, overrides: Sequence[str]) -> None:
        """Adds the folders of `hydra.searchpath` to those in which presets are looked up."""
        lines = [text for text in overrides if text.partition("=")[0] == SEARCHPATH]
        if lines != self._searched:
            repository = Repository(self.config_search_path, self.file)
            with reporting_hydra_errors(lines, repository, self.file):
                setters = [parse(text) for text in reversed(lines)]  # the first one wins
                # Hydra reads this key only from the primary config, or from an override.
                if (folders := select(self.document.values, SEARCHPATH)) is not MISSING:
                    resolved = OmegaConf.to_container(OmegaConf.create([folders]), resolve=True)
                    setters.append(replace(parse(f"{SEARCHPATH}=[]"), _value=select(resolved, "0")))
                super()._process_config_searchpath(self.config_name, setters, repository)  # type: ignore[arg-type]
            self.repository, self._searched = repository, lines

    def _process_config_searchpath(self, *_: object, **__: object) -> None:
        """Does nothing, because `search` has already extended the search path."""

    def _parsed(self, overrides: Sequence[str]) -> list[Override]:
        parsed = _map_or_raise(parse, overrides)
        self.search(overrides)
        self.repository.give([self.document, *selected_entries(self.document, parsed)])
        return parsed

    def _is_for_hydra(self, override: Override) -> bool:
        """Returns whether an override selects a preset or sets one of Hydra's own keys."""
        name = override.key_or_group
        may_be_group = name not in ("", "code") and "." not in name  # a run's `code/` has modules
        is_group = may_be_group and self.repository.group_exists(name)
        return override.is_hydra_override() or (is_group and not isinstance(override._value, dict))

    def _written(self, overrides: list[Override]) -> Written:
        for override in overrides:
            if override.is_sweep_override():
                key, origin = override.key_or_group, origin_of(override.input_line or "")
                message = f"`{key}` is given several values"
                fix = "`run -m` takes a sweep; a number has no commas, a list is `[a,b]`"
                raise Fault(UNWANTED_SWEEP(message, key, help=fix, origin=origin))
        written = self._files(overrides)[0].next_layer()
        for entry in selected_entries(self.document, overrides):
            written.merge(_under_package(entry, ""))
            written = written.next_layer()

        def apply(override: Override) -> None:
            if override.is_delete():
                written.delete(override.key_or_group, origin_of(override.input_line or ""))
            else:
                written.merge(as_document(override, written.tree))

        _map_or_raise(apply, [item for item in overrides if not self._is_for_hydra(item)])
        return written

    def _files(self, overrides: list[Override]) -> tuple[Written, bool]:
        """Returns the merged YAML files that the overrides select, and whether any sets `hydra`."""
        choices = [o for o in overrides if self._is_for_hydra(o) and not _is_hydra_setting(o)]
        entries = selected_entries(self.document, overrides)
        presets_of_entries = repr(hydra_defaults([self.document, *entries])) if entries else ""
        if (cache_key := (presets_of_entries, *_lines(choices))) in self._merged:
            return self._merged[cache_key]
        repository = CachingConfigRepository(self.repository)
        with reporting_hydra_errors(_lines(choices), repository, self.file):
            defaults = create_defaults_list(repository, self.config_name, choices, True, False)
        documents = opened(repository.get_sources())
        if self.file and GIVEN not in documents:
            message = f"the config `{self.config_name}` has no place for `{self.file.name}`"
            fix = f"add `- optional {FILE_GROUP}: given` to its `defaults`"
            raise Fault(CANNOT_COMPOSE(message, help=fix))
        shipped = read_document(shipped_configs() / "config.yaml").values["hydra"]
        presets = defaults.overrides.known_choices
        sets_hydra = any(presets.get(key) != "basic" for key in ("hydra/launcher", "hydra/sweeper"))
        written = Written()
        for default in defaults.defaults:
            path, package = default.config_path or "", default.package or ""
            if path in documents and package.startswith("hydra"):
                sets_hydra = True
            elif path in documents:
                sets_hydra |= documents[path].values.get("hydra", shipped) != shipped
                written = written.next_layer()
                document = documents[path]
                if not package and is_study(document):
                    if path != GIVEN:
                        raise included_study(document)
                    rest = {key: value for key, value in document.values.items() if key != STUDY}
                    document = replace(document, values=rest | ({} if entries else {STUDY: {}}))
                written.merge(_under_package(document, package))
        return self._merged.setdefault(cache_key, (written, sets_hydra))


def hydra_setting(config: DictConfig, key: str) -> Any:
    """Returns the value of `hydra.KEY`, or None if it is unset or cannot be resolved yet."""
    with as_current(config):
        return OmegaConf.select(config.hydra, key, throw_on_resolution_failure=False)


def _map_or_raise(function: Callable[[Any], T], items: Sequence[object]) -> list[T]:
    """Applies `function` to every item. Raises one Fault with the diagnostics of all failures."""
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


def _is_hydra_setting(override: Override) -> bool:
    """Returns whether an override sets a value such as `hydra.job.num`, which selects no file."""
    return override.key_or_group.startswith("hydra.") and override.key_or_group != SEARCHPATH


def _lines(overrides: list[Override]) -> list[str]:
    return [override.input_line or "" for override in overrides]


def _under_package(document: Document, package: str) -> Document:
    if package and document.path:
        document = read_document(document.path, package)
    values = {k: value for k, value in document.values.items() if k not in ("defaults", "hydra")}
    if not package:
        settings = {key: value for key, value in values.items() if not is_choice(key, value)}
        return Document(settings, document.origins)
    for part in reversed(package.split(".")):
        values = {part: values}
    origins = {f"{package}.{key}": origin for key, origin in document.origins.items()}
    first = next(iter(origins.values()), None)
    return Document(values, {package: first, **origins} if first else {})


@contextmanager
def as_current(config: DictConfig) -> Iterator[None]:
    """Makes `${hydra:...}` read from `config` inside the block."""
    holder = HydraConfig.instance()
    outer = holder.cfg
    holder.set_config(config)
    try:
        yield
    finally:
        holder.cfg = outer


@contextmanager
def _as_first_job(config: DictConfig) -> Iterator[None]:
    """Makes `${hydra:...}` resolve inside the block as it would in job 0, before any job exists."""
    config.hydra.job.update(num=0, id="0")
    with as_current(config):
        runtime = HydraConfig.get().runtime
        with suppress(OmegaConfBaseException), read_write(runtime):  # type: ignore[arg-type]
            runtime.output_dir = str(Path(str(HydraConfig.get().run.dir)).absolute())
        yield
