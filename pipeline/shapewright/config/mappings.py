"""Converts a config given as a Python mapping into a virtual YAML file."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from shapewright.config import limits
from shapewright.config.document import IN_MEMORY, UNREADABLE
from shapewright.config.snapshot import Quoting
from shapewright.diagnostics import Fault


def as_file(experiment: Mapping[str, Any]) -> Path:
    """Stores the experiment as an in-memory file, and returns its path in the working directory."""
    text = yaml.dump(_plain(experiment, ()), Dumper=Quoting, sort_keys=False, width=1000).encode()
    path = Path.cwd() / f"<dict {hashlib.sha256(text).hexdigest()[:8]}>"
    IN_MEMORY[path] = text
    return path


def name_of(target: Any) -> str:
    """Returns the `module.name` of a class or a function."""
    return f"{target.__module__}.{getattr(target, '__qualname__', '<unnamed>')}"


def _plain(value: Any, path: tuple[object, ...]) -> Any:
    """Converts a value to YAML's types. A class as `target` or `learner` becomes its name."""
    if len(path) > limits.DEPTH:
        raise Fault(limits.TOO_LARGE(f"the dict exceeds the limit of {limits.DEPTH} levels"))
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
