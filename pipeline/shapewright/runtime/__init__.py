"""Builds what a Plan describes, and trains it. The only part of the core that imports torch.

Recipes name these classes, and plugins' torch code builds on them.
"""

from shapewright.acting.batched import BatchedEnv
from shapewright.acting.policy import Policy
from shapewright.acting.transforms import MapKeys, Stateless
from shapewright.backend.tensors import envs_to_reset
from shapewright.learning.buffer import ShapeSafeBuffer
from shapewright.learning.context import LearnerContext, LossWeights
from shapewright.learning.learner import Learner
from shapewright.learning.optimiser import Optimiser
from shapewright.learning.sampler import BatchSampler

__all__ = [
    "BatchSampler",
    "BatchedEnv",
    "Learner",
    "LearnerContext",
    "LossWeights",
    "MapKeys",
    "Optimiser",
    "Policy",
    "ShapeSafeBuffer",
    "Stateless",
    "envs_to_reset",
]
