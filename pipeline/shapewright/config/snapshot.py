"""Writes config values as YAML: a run's composed config, a dict from Python, or one value."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from shapewright.config.composed import Config
from shapewright.config.document import IN_MEMORY, MAX_DEPTH, TOO_LARGE, UNREADABLE
from shapewright.config.keys import GROUPS
from shapewright.config.merging import map_leaves
from shapewright.diagnostics import Fault

NO_PRESETS = ["_self_", *({group: None} for group in GROUPS)]
"""The Hydra `defaults` list that loads no preset, for a run's self-contained `config.yaml`."""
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
    """Returns a run's self-contained `config.yaml`, with references such as `${seed}` kept."""

    def pin(value: Any, key: str) -> Any:
        is_volatile = isinstance(value, str) and _VOLATILE.search(value)
        return config.printable_value(key) if is_volatile else value

    tree = map_leaves(config.written.tree, pin)
    tree.pop("code", None)  # `code=current` applies to one command only
    has_dataset = dataset_path and isinstance(tree["dataset"], dict)
    if has_dataset and "${" not in config.printable_value("dataset.path"):
        tree["dataset"]["path"] = str(dataset_path).replace("${", r"\${")
    return yaml.dump({"defaults": NO_PRESETS, **tree}, Dumper=Quoting, sort_keys=False, width=1000)


def as_file(experiment: Mapping[str, Any]) -> Path:
    """Registers a config dict as an in-memory YAML file, and returns that file's made-up path."""
    text = yaml.dump(_plain(experiment, ()), Dumper=Quoting, sort_keys=False, width=1000).encode()
    path = Path.cwd() / f"<dict {hashlib.sha256(text).hexdigest()[:8]}>"
    IN_MEMORY[path] = text
    return path


def as_flow_yaml(value: Any) -> str:
    """Formats a value as one line of YAML, which is like JSON but allows keys of any type."""
    if isinstance(value, dict):
        items = (f"{as_flow_yaml(key)}: {as_flow_yaml(item)}" for key, item in value.items())
        return f"{{{', '.join(items)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_flow_yaml, value))}]"
    return json.dumps(value)


def name_of(target: Any) -> str:
    return f"{target.__module__}.{getattr(target, '__qualname__', '<unnamed>')}"


def _plain(value: Any, path: tuple[object, ...]) -> Any:
    """Converts a value of a config dict to YAML's types. `path` is the keys that lead to it."""
    if len(path) > MAX_DEPTH:
        raise Fault(TOO_LARGE(f"the dict exceeds the limit of {MAX_DEPTH} levels"))
    if isinstance(value, DictConfig):
        value = OmegaConf.to_container(value, resolve=True)
    if callable(value) and path[-1:] in (("target",), ("learner",)) and "args" not in path:
        return name_of(value)
    if hasattr(value, "tolist") and not callable(value):
        value = value.tolist()
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, Mapping):
        return {_plain(key, path): _plain(item, (*path, key)) for key, item in value.items()}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_plain(item, (*path, index)) for index, item in enumerate(value)]
    key = ".".join(map(str, path))
    message = f"`{key}` is a `{type(value).__name__}`, which a config cannot hold"
    fix = "give numbers, text, lists and dicts; only a `target` or a `learner` may be a class"
    raise Fault(UNREADABLE(message, key, help=fix))
