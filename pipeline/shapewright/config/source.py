"""Hydra's search path, and the config sources that read the presets and the experiment file."""

import os
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra._internal.config_repository import ConfigRepository
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.utils import to_absolute_path
from omegaconf import OmegaConf

from shapewright import machine
from shapewright.config.document import UNREADABLE, Document, read_document
from shapewright.config.keys import GROUPS, TUNED
from shapewright.config.study_entries import is_study
from shapewright.diagnostics import Fault, Origin, listing

SUFFIXES = (".yaml", ".yml")
FILE_GROUP = "_file_"
"""The Hydra config group for the experiment file's folder, so `defaults` can name files in it."""

ALGORITHMS = "algorithms"
"""The key under which a tuned file lists its hyperparameters for each algorithm."""
GIVEN = f"{FILE_GROUP}/given"
_EXPERIMENTS = ("experiment", FILE_GROUP)
OVERLAYS = ("env", TUNED, *_EXPERIMENTS)
"""The Hydra config groups whose files merge at the config's root, not under the group's name."""
SEARCHPATH = "hydra.searchpath"


PUBLISHED = "published"
"""The folder of `conf/` with the studies that rerun published results."""


def shipped_configs() -> Path:
    """Returns the `conf/` folder, inside the installed package or at the top of a checkout."""
    installed = Path(__file__).parents[1] / "conf"
    return installed if (installed / "config.yaml").exists() else installed.parents[2] / "conf"


def published_studies() -> list[str]:
    """Returns the NAME of each study that can be run as `published/NAME`."""
    return [file.stem for file in sorted((shipped_configs() / PUBLISHED).glob("*.yaml"))]


def shipped_study(name: Path) -> Path | None:
    """Returns the file of a study that is named `published/NAME`, or None if there is none."""
    file = shipped_configs() / f"{name}.yaml"
    return file if name.parent == Path(PUBLISHED) and file.is_file() else None


def shipped_results(name: Path) -> Path | None:
    """Returns the folder with the stored results of `published/NAME`, or None."""
    folder = shipped_configs().with_name("results") / name.name
    return folder if shipped_study(name) and folder.is_dir() else None


class YamlSource(ConfigSource):
    """A folder of configs. Hydra sees only each file's `defaults` and `hydra` sections."""

    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider, path)
        self.opened: dict[str, Document] = {}

    @staticmethod
    def scheme() -> str:
        return "file"

    def entry(self, config_path: str) -> Path | None:
        return Path(self.path, config_path).absolute()

    def file(self, config_path: str) -> Path | None:
        entry = self.entry(config_path)
        endings = ("",) if config_path.endswith(SUFFIXES) else SUFFIXES
        candidates = [Path(f"{entry}{ending}") for ending in endings if entry]
        return next((path for path in candidates if path.is_file()), None)

    def tuned(self, config_path: str) -> Document | None:
        """Returns the tuned hyperparameters at a path like `tuned/kaz_mappo`, or None if there are
        none. That example is read from the `algorithms.mappo` section of `tuned/kaz.yaml`."""
        group, _, name = config_path.removesuffix(".yaml").partition("/")
        envs = [name[:index] for index, char in enumerate(name) if char == "_" and group == TUNED]
        files = filter(None, [self.file(f"{TUNED}/{env}") for env in envs])
        preset = name.rpartition("/")[2]  # an env's preset may lie in a folder
        return next(filter(None, [tuned_presets(file).get(preset) for file in files]), None)

    def documents(self, config_path: str, path: Path | None, package: str) -> Sequence[Document]:
        """Returns the config's document, followed by any others that may choose its presets."""
        document = read_document(path, package) if path else self.tuned(config_path)
        assert document is not None
        return [document]

    def load_config(self, config_path: str) -> ConfigResult:
        path = self.file(config_path)
        if path and config_path.startswith(f"{TUNED}/") and (tunings := tuned_presets(path)):
            message = f"`{path.name}` holds several tunings"
            raise Fault(UNREADABLE(message, help=f"choose {listing(tunings, 'or')}"))
        group = config_path.partition("/")[0]
        home = config_path.rpartition("/")[0].replace("/", ".") if group == "hydra" else ""
        document, *entries = self.documents(config_path, path, home)
        self.opened[config_path] = document
        if path and config_path == GIVEN and not document.values:
            message = f"`{path.name}` holds no settings"
            fix = "leave it out to get the defaults"
            raise Fault(UNREADABLE(message, help=fix, origin=Origin("", str(path))))
        values = document.values
        if group != "hydra":
            values = {"hydra": values["hydra"]} if "hydra" in values else {}
            values["defaults"] = hydra_defaults([document, *entries], group)
        if config_path == GIVEN and isinstance(settings := values.get("hydra"), dict):
            # The loader has applied `searchpath`, which Hydra refuses outside the primary config.
            values["hydra"] = {key: value for key, value in settings.items() if key != "searchpath"}
        header = {"package": document.package or ("_global_" if group in OVERLAYS else None)}
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(values), header)

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        entry = self.entry(config_path)
        return entry is not None and entry.is_dir()

    def is_config(self, config_path: str) -> bool:
        return bool(self.file(config_path) or self.tuned(config_path))

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if not (entry := self.entry(config_path)):
            return []
        kinds = {}
        for path in entry.iterdir():
            if path.is_dir():
                kinds[path.stem] = ObjectType.GROUP
            elif path.suffix in SUFFIXES:
                names = tuned_presets(path) if config_path == TUNED else ()
                kinds |= dict.fromkeys(names or [path.stem], ObjectType.CONFIG)
        return sorted(name for name, kind in kinds.items() if results_filter in (None, kind))


class GivenFile(YamlSource):
    """The experiment file named on the command line."""

    given: Sequence[Document] = ()
    """The file as the loader has read it, and then any selected task and method of its study."""

    def documents(self, config_path: str, path: Path | None, package: str) -> Sequence[Document]:
        is_given = config_path == GIVEN and self.given
        return self.given if is_given else super().documents(config_path, path, package)

    def available(self) -> bool:
        return True

    def entry(self, config_path: str) -> Path | None:
        group, _, rest = config_path.partition("/")
        return Path(self.path).parent / rest if group == FILE_GROUP else None

    def file(self, config_path: str) -> Path | None:
        return Path(self.path) if config_path == GIVEN else super().file(config_path)


def opened(sources: Iterable[ConfigSource]) -> dict[str, Document]:
    """Returns the documents that Hydra has loaded from these sources, by config path."""
    folders = [source for source in sources if isinstance(source, YamlSource)]
    return {path: document for source in folders for path, document in source.opened.items()}


def is_choice(key: str, value: Any) -> bool:
    """Returns whether a line of an experiment selects a preset, as `env: kaz` does."""
    return key in GROUPS and isinstance(value, str) and "${" not in value


def hydra_defaults(documents: Sequence[Document], group: str = FILE_GROUP) -> list[Any]:
    """Returns the Hydra `defaults` of a file. An experiment's `env: kaz` adds `override /env: kaz`.

    `documents` has the file and, for a run of a study, the study's entries of its task and method.
    """
    included: list[Any] = []
    is_parallel = is_study(documents[0]) and not machine.IS_WINDOWS
    presets: dict[str, Any] = {"hydra/launcher": "joblib"} if is_parallel else {}
    for document in documents:
        entries = document.values.get("defaults") or []
        if not isinstance(entries, list):
            fix, origin = "write each item as `- override /env: kaz`", document.origins["defaults"]
            raise Fault(UNREADABLE("`defaults` is not a list", help=fix, origin=origin))
        if group not in _EXPERIMENTS:
            return entries
        for entry in entries:
            key = next(iter(entry)) if isinstance(entry, dict) and len(entry) == 1 else ""
            name = key.removeprefix("override ").strip().removeprefix("/")
            if name in GROUPS or key.startswith("override "):
                presets[name] = entry[key]
            elif entry not in included:
                included.append(entry)
        presets |= {key: value for key, value in document.values.items() if is_choice(key, value)}
        env = section if isinstance(section := document.values.get("env"), dict) else {}
        if env.get("id") or env.get("target") or env.get("library") == "none":
            presets.setdefault("env", "custom")
    return included + [{f"override /{name}": choice} for name, choice in presets.items()]


class Repository(ConfigRepository):
    """Hydra's search path, with every folder on it read through YamlSource."""

    def __init__(self, search_path: ConfigSearchPath, file: Path | None) -> None:
        self.file = file
        super().__init__(search_path)

    def give(self, documents: Sequence[Document]) -> None:
        """Sets what Hydra gets for the experiment file, so that the file is not read again."""
        for source in self.sources:
            if isinstance(source, GivenFile):
                source.given = documents

    def initialize_sources(self, config_search_path: ConfigSearchPath) -> None:
        super().initialize_sources(config_search_path)
        for index, source in enumerate(self.sources):
            if source.scheme() == "file":
                folder = to_absolute_path(source.path)  # a job may have changed the directory
                self.sources[index] = YamlSource(source.provider, f"file://{folder}")
            elif source.scheme() == "pkg" and source.provider != "hydra":
                self.sources[index] = YamlSource(source.provider, f"file://{_folder(source.path)}")
        if self.file:
            self.sources.insert(-1, GivenFile("FILE", f"file://{self.file}"))


def _folder(package: str) -> Path:
    """Returns a package's folder without importing it, or a path that cannot exist."""
    top, *inner = package.replace("/", ".").split(".")
    spec = find_spec(top) if top.isidentifier() else None
    roots = [Path(root, *inner) for root in (spec and spec.submodule_search_locations) or ()]
    return next((root for root in roots if root.is_dir()), Path(os.devnull, top))


def tuned_presets(file: Path) -> dict[str, Document]:
    """Returns each section of a `tuned/ENV.yaml` by its preset name, `ENV_ALGORITHM`, or `{}`."""
    document = read_document(file)
    if ALGORITHMS not in document.values:
        return {}
    sections = document.values[ALGORITHMS]
    strays = [key for key in document.values if key != ALGORITHMS]
    if strays or not isinstance(sections, dict) or not sections:
        message = "a tuning file holds only `algorithms`, with a section for each"
        origin = document.origins[next(iter(strays), ALGORITHMS)]
        raise Fault(UNREADABLE(message, help="write `algorithms: {ippo: {...}}`", origin=origin))
    return {f"{file.stem}_{name}": _section(document, name) for name in sections}


def _section(document: Document, name: str) -> Document:
    """Returns one algorithm's hyperparameters, `algorithms.NAME`, from a `tuned/ENV.yaml` file."""
    key, values = f"{ALGORITHMS}.{name}", document.values[ALGORITHMS][name]
    if isinstance(values, str):
        origins = dict.fromkeys(["defaults", "defaults.0"], document.origins[key])
        return Document({"defaults": [values]}, origins)
    if not isinstance(values, dict):
        message = f"`{key}` is neither a mapping of settings nor the name of another tuning"
        raise Fault(UNREADABLE(message, origin=document.origins[key]))
    inside = {k: origin for k, origin in document.origins.items() if k.startswith(f"{key}.")}
    return Document(values, {k.removeprefix(f"{key}."): origin for k, origin in inside.items()})
