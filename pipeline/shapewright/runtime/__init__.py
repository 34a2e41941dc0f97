"""Builds what a Plan describes, and trains it. The only part of the core that imports torch.

Recipes name these classes, and plugins' torch code builds on them.
"""

from shapewright.runtime.buffer import ShapeSafeBuffer
from shapewright.runtime.env import (
    BatchedEnv,
    BatchSimulator,
    Outcome,
    Registry,
    Simulator,
    make_env,
    require_api,
)
from shapewright.runtime.learner import Feed, Learner, Setup
from shapewright.runtime.tensors import envs_to_reset
from shapewright.runtime.transforms import MapKeys, Stateless

__all__ = [
    "BatchSimulator",
    "BatchedEnv",
    "Feed",
    "Learner",
    "MapKeys",
    "Outcome",
    "Registry",
    "Setup",
    "ShapeSafeBuffer",
    "Simulator",
    "Stateless",
    "envs_to_reset",
    "make_env",
    "require_api",
]
