"""Saves a composed config as one file, so that a run can resume after its source files change."""

import re
from typing import Any

import yaml

from shapewright.config.composed import Config
from shapewright.config.merging import map_leaves
from shapewright.config.source import GROUPS

NO_PRESETS = ["_self_", *({group: None} for group in GROUPS)]
"""The `defaults` list of a stored config."""
_VOLATILE = re.compile(r"\$\{\s*(now|hydra)\s*:")


class Quoting(yaml.SafeDumper):
    """A YAML dumper that quotes strings such as `010`, so that they read back as strings."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        is_plain = data.isidentifier() and data.isascii() and data != "None"
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if is_plain else '"')


Quoting.add_representer(str, Quoting.represent_str)


def as_one_file(config: Config, dataset_path: str | None) -> str:
    """Returns the config as YAML. References are kept, so that later overrides still propagate."""

    def pin(value: Any, key: str) -> Any:
        return (
            config.printable_value(key)
            if isinstance(value, str) and _VOLATILE.search(value)
            else value
        )

    tree = map_leaves(config.written.tree, pin)
    tree.pop("code", None)  # `code=current` applies to one command only
    has_dataset = dataset_path and isinstance(tree["dataset"], dict)
    if has_dataset and "${" not in config.printable_value("dataset.path"):
        tree["dataset"]["path"] = str(dataset_path).replace("${", r"\${")
    return yaml.dump({"defaults": NO_PRESETS, **tree}, Dumper=Quoting, sort_keys=False, width=1000)
