"""Hydra's search path: the folders that are searched for presets."""

import os
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from hydra._internal.config_repository import ConfigRepository
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.override_parser.types import Override
from hydra.utils import to_absolute_path
from omegaconf import OmegaConf

from shapewright.config.document import read_document
from shapewright.config.merging import MISSING, select
from shapewright.config.overrides import parse
from shapewright.config.source import GivenFile, YamlSource

SEARCHPATH = "hydra.searchpath"


class Repository(ConfigRepository):
    """Hydra's search path, with every folder on it read through YamlSource."""

    def __init__(self, search_path: ConfigSearchPath, file: Path | None) -> None:
        self.file = file
        super().__init__(search_path)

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


def searchpath_overrides(lines: Sequence[str], file: Path | None) -> list[Override]:
    """Returns the overrides of `hydra.searchpath`, highest priority first, as Hydra expects.

    Hydra reads this key only from the primary config, so a value in `file` becomes an override.
    """
    overrides = [parse(text) for text in reversed(lines)]
    folders = select(read_document(file).values, SEARCHPATH) if file else MISSING
    if folders is not MISSING:
        resolved = OmegaConf.to_container(OmegaConf.create([folders]), resolve=True)
        overrides.append(replace(parse(f"{SEARCHPATH}=[]"), _value=select(resolved, "0")))
    return overrides


def _folder(package: str) -> Path:
    """Returns a package's folder without importing it, or a path that cannot exist."""
    top, *inner = package.replace("/", ".").split(".")
    spec = find_spec(top) if top.isidentifier() else None
    roots = [Path(root, *inner) for root in (spec and spec.submodule_search_locations) or ()]
    return next((root for root in roots if root.is_dir()), Path(os.devnull, top))
