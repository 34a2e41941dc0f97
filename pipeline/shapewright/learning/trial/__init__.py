"""Tests a Plan's networks on random inputs, with no env, in `check --build` and before each run."""

from shapewright.learning.trial.plans import require_sound_networks, try_build

__all__ = ["require_sound_networks", "try_build"]
