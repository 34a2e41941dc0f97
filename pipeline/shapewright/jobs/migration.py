"""The one step through which a stored run's config is read, whichever version wrote it."""

import json
from dataclasses import replace
from pathlib import Path

from shapewright.config import Config
from shapewright.plan import Plan

_FIRST_DEFAULTS = Path(__file__).with_name("first_defaults.json")
"""The first release's Plans do not hold their defaults. This file does, and never changes."""


def migrated(config: Config, stored: Plan) -> Config:
    """Returns the config with the meaning that it had when `stored` was planned from it."""
    return replace(config, defaults=stored.defaults or json.loads(_FIRST_DEFAULTS.read_bytes()))
