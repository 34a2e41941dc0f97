"""Importing this module removes work that Hydra, OmegaConf and we repeat for every config and run.

A user's process does that work a few times, and a test process thousands of times. No result
changes. A test that starts a fresh interpreter gets the libraries as they are.

It also turns `os.fsync` off: a run waits for the disk dozens of times, against a power cut.
"""

import gc
import marshal
import os
import pickle
from abc import ABCMeta
from collections import defaultdict
from copy import deepcopy
from functools import cache, lru_cache
from io import StringIO, TextIOBase

from hydra import version
from hydra._internal import defaults_list
from hydra._internal.core_plugins.importlib_resources_config_source import (
    ImportlibResourcesConfigSource,
)
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf, _utils, base, grammar_parser
from omegaconf.base import Metadata, Node

from shapewright.usercode import discovery

_create, _load = OmegaConf.create, OmegaConf.load
_create_interpolation_map = defaults_list._create_interpolation_map
_imports_of = discovery.imports_of


@lru_cache(maxsize=512)
def _cache_entry(key):
    return []


def _cached(key, make):
    """Returns `make()`, or a copy of what it returned for the same key."""
    if entry := _cache_entry(key):
        return pickle.loads(entry[0])
    config = make()
    entry.append(pickle.dumps(config))
    return config


def _cached_create(*args, **kwargs):
    try:
        key = marshal.dumps((args, kwargs), 2)  # later versions also record reference counts
    except ValueError:  # they hold more than built-in values
        return _create(*args, **kwargs)
    return _cached(key, lambda: _create(*args, **kwargs))


def _cached_load(file):
    if not isinstance(file, TextIOBase):
        return _load(file)
    text = file.read()
    return _cached(text, lambda: _load(StringIO(text)))


def _cached_interpolation_map(overrides, defaults, self_added):
    key = repr((overrides.known_choices, [vars(default) for default in defaults])), self_added
    if not (entry := _cache_entry(key)):
        entry.append(_create_interpolation_map(overrides, defaults, self_added))
    return entry[0]  # Hydra only reads it


def _cached_imports(name, source):
    if not (entry := _cache_entry(("imports", name, source.text, source.package_folder))):
        entry.append(tuple(_imports_of(name, source)))
    return iter(entry[0])


def _cached_for_hydras_own(look_up):
    """The files in Hydra's packages do not change, unlike those of a test's package."""
    answers = {}

    def cached(source, *path, **named):
        if source.path.partition(".")[0] not in ("hydra", "hydra_plugins"):
            return look_up(source, *path, **named)
        if (key := (source.path, *path, *named.values())) not in answers:
            answers[key] = look_up(source, *path, **named)
        return answers[key]

    return cached


def _copy_metadata(metadata, memo):
    """Does what `deepcopy` does, knowing that only two fields are mutable."""
    copy = object.__new__(type(metadata))
    copy.__dict__.update(vars(metadata), flags=dict(metadata.flags))
    resolved = metadata.resolver_cache
    copy.resolver_cache = deepcopy(resolved, memo) if resolved else defaultdict(dict)
    return copy


class _WithoutVirtualSubclasses(ABCMeta):
    """Nothing is registered as a node of OmegaConf, so `isinstance` need not ask `ABCMeta`."""

    __instancecheck__ = type.__instancecheck__


def _check_instances_directly(kind):
    kind.__class__ = _WithoutVirtualSubclasses
    for subclass in kind.__subclasses__():
        _check_instances_directly(subclass)


_check_instances_directly(Node)
base.parse = _utils.parse = lru_cache(maxsize=4096)(grammar_parser.parse)  # trees are only read
OmegaConf.create, OmegaConf.load = staticmethod(_cached_create), staticmethod(_cached_load)
Metadata.__deepcopy__ = _copy_metadata
ConfigStore.__deepcopy__ = lambda store, memo: store  # it hands out only copies of its configs
defaults_list._create_interpolation_map = _cached_interpolation_map
version._get_version = cache(version._get_version)
for method in ("available", "is_config", "is_group"):
    look_up = getattr(ImportlibResourcesConfigSource, method)
    setattr(ImportlibResourcesConfigSource, method, _cached_for_hydras_own(look_up))
discovery.imports_of = _cached_imports
os.fsync = lambda descriptor: None
gc.set_threshold(100_000, 10, 10)
