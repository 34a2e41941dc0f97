"""Builds what a Plan describes, and trains it. The only part of the core that imports torch.

Recipes name these classes, and plugins' torch code builds on them.
"""

from shapewright.runtime.buffer import ShapeSafeBuffer
from shapewright.runtime.env import BatchedEnv
from shapewright.runtime.learner import Feed, Learner, Setup
from shapewright.runtime.tensors import envs_to_reset
from shapewright.runtime.transforms import MapKeys, Stateless

__all__ = [
    "BatchedEnv",
    "Feed",
    "Learner",
    "MapKeys",
    "Setup",
    "ShapeSafeBuffer",
    "Stateless",
    "envs_to_reset",
]
