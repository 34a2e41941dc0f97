"""A composed config as one file, from which a run is resumed whatever became of its sources."""

import re
from typing import Any

import yaml

from shapewright.config.composed import Config
from shapewright.config.merging import children
from shapewright.config.source import GROUPS

NO_PRESETS = ["_self_", *({group: None} for group in GROUPS)]
"""The `defaults` list of a stored config."""
_OF_THE_MOMENT = re.compile(r"\$\{\s*(now|hydra)\s*:")


class Quoting(yaml.SafeDumper):
    """Text such as `010` or `1e3` must not come back as anything else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        is_plain = data.isidentifier() and data.isascii() and data != "None"
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if is_plain else '"')


Quoting.add_representer(str, Quoting.represent_str)


def as_one_file(config: Config, dataset_path: str | None) -> str:
    """References stay, so that an override moves what depends on it. Presets go on top."""
    tree = _settled(config, config.written.tree, "")
    tree.pop("code", None)  # it holds for one command
    if (
        dataset_path
        and isinstance(tree["dataset"], dict)
        and "${" not in config.shown("dataset.path")
    ):
        tree["dataset"]["path"] = dataset_path.replace("${", r"\${")
    return yaml.dump({"defaults": NO_PRESETS, **tree}, Dumper=Quoting, sort_keys=False, width=1000)


def _settled(config: Config, value: Any, key: str) -> Any:
    if isinstance(value, dict | list):
        items = {n: _settled(config, item, f"{key}.{n}".lstrip(".")) for n, item in children(value)}
        return items if isinstance(value, dict) else list(items.values())
    return config.shown(key) if isinstance(value, str) and _OF_THE_MOMENT.search(value) else value
