"""Tries a Plan's networks on random inputs, with no env: for `check --build` and for each run."""

from shapewright.learning.trial.plans import require_sound_networks, try_build

__all__ = ["require_sound_networks", "try_build"]
