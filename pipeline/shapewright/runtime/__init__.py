"""Builds what a Plan describes, and trains it. The only part of the core that imports torch.

Recipes name these classes, and plugins' torch code builds on them.
"""

from shapewright.runtime.buffer import ShapeSafeBuffer
from shapewright.runtime.envs.batched import BatchedEnv
from shapewright.runtime.envs.transforms import MapKeys, Stateless
from shapewright.runtime.learning.context import LearnerContext, LossWeights
from shapewright.runtime.learning.learner import Learner
from shapewright.runtime.learning.optimiser import Optimiser
from shapewright.runtime.learning.sampler import BatchSampler
from shapewright.runtime.policies.policy import Policy
from shapewright.runtime.tensors import envs_to_reset

# The first release's names.
Feed = BatchSampler
Setup = LearnerContext

__all__ = [
    "BatchSampler",
    "BatchedEnv",
    "Feed",
    "Learner",
    "LearnerContext",
    "LossWeights",
    "MapKeys",
    "Optimiser",
    "Policy",
    "Setup",
    "ShapeSafeBuffer",
    "Stateless",
    "envs_to_reset",
]
