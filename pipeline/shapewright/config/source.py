"""The Hydra config source through which all YAML is read, presets and FILE alike."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from shapewright.config.document import UNREADABLE, Document, read_document
from shapewright.config.tuning import TUNED, tuned_presets
from shapewright.diagnostics import Fault, Origin, listing

GROUPS = ("env", "algorithm", "model", "buffer", "logger", "experiment")
SUFFIXES = (".yaml", ".yml")
FILE_GROUP = "_file_"
"""FILE's folder appears as this group, so that FILE's `defaults` can name its neighbours."""

GIVEN = f"{FILE_GROUP}/given"
_EXPERIMENTS = ("experiment", FILE_GROUP)
OVERLAYS = ("env", TUNED, *_EXPERIMENTS)
"""A file of these groups is laid over the whole config, with or without a `@package` line."""


def shipped_configs() -> Path:
    """`conf/` lies inside the installed package, or at the top of a checkout."""
    package = Path(__file__).parents[1]
    return (
        package / "conf" if (package / "conf/config.yaml").exists() else package.parents[1] / "conf"
    )


class YamlSource(ConfigSource):
    """A folder of configs. Hydra is given only their `defaults` and its own settings."""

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
        """Returns the preset `tuned/ENV_ALGORITHM`, if this folder's `tuned/ENV` holds it."""
        group, _, name = config_path.removesuffix(".yaml").partition("/")
        envs = [name[:place] for place, each in enumerate(name) if each == "_" and group == TUNED]
        files = filter(None, [self.file(f"{TUNED}/{env}") for env in envs])
        own = name.rpartition("/")[2]  # an env's preset may lie in a folder
        return next(filter(None, [tuned_presets(file).get(own) for file in files]), None)

    def load_config(self, config_path: str) -> ConfigResult:
        path = self.file(config_path)
        if path and config_path.startswith(f"{TUNED}/") and (held := tuned_presets(path)):
            message = f"`{path.name}` holds several tunings"
            raise Fault(UNREADABLE(message, help=f"choose {listing(held, 'or')}"))
        group = config_path.partition("/")[0]
        home = config_path.rpartition("/")[0].replace("/", ".") if group == "hydra" else ""
        document = read_document(path, home) if path else self.tuned(config_path)
        assert document is not None
        self.opened[config_path] = document
        if path and config_path == GIVEN and not document.values:
            message = f"`{path.name}` holds no settings"
            raise Fault(
                UNREADABLE(
                    message, help="leave it out to get the defaults", origin=Origin("", str(path))
                )
            )
        values = document.values
        if group != "hydra":
            values = {"hydra": values["hydra"]} if "hydra" in values else {}
            values["defaults"] = _defaults(document, group)
        if config_path == GIVEN and isinstance(own := values.get("hydra"), dict):
            # The loader has read it. Hydra would refuse it outside the primary config.
            values["hydra"] = {key: value for key, value in own.items() if key != "searchpath"}
        package = document.package or ("_global_" if group in OVERLAYS else None)
        return ConfigResult(
            self.provider, self.full_path(), OmegaConf.create(values), {"package": package}
        )

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        entry = self.entry(config_path)
        return entry is not None and entry.is_dir()

    def is_config(self, config_path: str) -> bool:
        return bool(self.file(config_path) or self.tuned(config_path))

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        entry = self.entry(config_path)
        found = {}
        for path in entry.iterdir() if entry else ():
            if path.is_dir():
                found[path.stem] = ObjectType.GROUP
            elif path.suffix in SUFFIXES:
                names = tuned_presets(path) if config_path == TUNED else ()
                found |= dict.fromkeys(names or [path.stem], ObjectType.CONFIG)
        return sorted(name for name, kind in found.items() if results_filter in (None, kind))


class GivenFile(YamlSource):
    """The experiment file named on the command line."""

    def available(self) -> bool:
        return True

    def entry(self, config_path: str) -> Path | None:
        group, _, rest = config_path.partition("/")
        return Path(self.path).parent / rest if group == FILE_GROUP else None

    def file(self, config_path: str) -> Path | None:
        return Path(self.path) if config_path == GIVEN else super().file(config_path)


def opened(sources: Iterable[ConfigSource]) -> dict[str, Document]:
    """The files that Hydra has asked these sources for."""
    ours = [source for source in sources if isinstance(source, YamlSource)]
    return {path: document for source in ours for path, document in source.opened.items()}


def is_choice(key: str, value: Any) -> bool:
    """Whether a line of an experiment is `env: kaz`, which means what `env=kaz` does."""
    return key in GROUPS and isinstance(value, str) and "${" not in value


def _defaults(document: Document, group: str) -> list[Any]:
    """An experiment's choice of a preset is an override of the base's, however it is spelt."""
    entries = document.values.get("defaults") or []
    if not isinstance(entries, list):
        raise Fault(
            UNREADABLE(
                "`defaults` is not a list",
                help="write each item as `- override /env: kaz`",
                origin=document.origins["defaults"],
            )
        )
    if group not in _EXPERIMENTS:
        return entries
    included: list[Any] = []
    chosen: dict[str, Any] = {}
    for entry in entries:
        key = next(iter(entry)) if isinstance(entry, dict) and len(entry) == 1 else ""
        name = key.removeprefix("override ").strip().removeprefix("/")
        if name in GROUPS or key.startswith("override "):
            chosen[name] = entry[key]
        else:
            included.append(entry)
    chosen |= {key: value for key, value in document.values.items() if is_choice(key, value)}
    env = document.values.get("env")
    if isinstance(env, dict) and (
        env.get("id") or env.get("target") or env.get("library") == "none"
    ):
        chosen.setdefault("env", "custom")
    return included + [{f"override /{name}": choice} for name, choice in chosen.items()]
