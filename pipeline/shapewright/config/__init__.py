"""From YAML and overrides to plain values that know where they were set.

Hydra chooses the files and runs the jobs. Reading and merging happen here, because Hydra keeps
no lines and lets stale keys through. Nothing outside this package touches its internals.
"""

from shapewright.config.composed import Config
from shapewright.config.loader import Loader
from shapewright.config.source import GROUPS

__all__ = ["GROUPS", "Config", "Loader"]
