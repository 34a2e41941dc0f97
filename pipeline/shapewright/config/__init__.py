"""Composes YAML files and overrides into plain values, and records where each value was set.

Hydra selects the files and runs the jobs. This package reads and merges the files, because Hydra
drops line numbers and keeps stale keys. No other package touches Hydra's internals.
"""

from shapewright.config.composed import Config
from shapewright.config.keys import GROUPS
from shapewright.config.loader import Loader

__all__ = ["GROUPS", "Config", "Loader"]
