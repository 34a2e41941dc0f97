"""The interfaces that plugins implement.

A component is one small class with options, a shape rule, and a recipe that names the torch code
to build. This package does not import torch.
"""

from shapewright.component.algorithm import UNFIT, Algorithm, Group, Learning, OffPolicy
from shapewright.component.base import Component, Count, Fraction, Options, Positive, Schedule
from shapewright.component.dataset_format import DatasetFormat
from shapewright.component.env_adapter import EnvAdapter, EnvSource
from shapewright.component.model import Model, Network
from shapewright.component.recipe import Recipe, deferred, recipe
from shapewright.component.target import Call, Target
from shapewright.component.transform import (
    CANNOT_APPLY,
    UNKNOWN_KEY,
    KeywiseTransform,
    Section,
    Transform,
    UnfitError,
    require_axes,
    require_free,
    require_numbers,
)

__all__ = [
    "CANNOT_APPLY",
    "UNFIT",
    "UNKNOWN_KEY",
    "Algorithm",
    "Call",
    "Component",
    "Count",
    "DatasetFormat",
    "EnvAdapter",
    "EnvSource",
    "Fraction",
    "Group",
    "KeywiseTransform",
    "Learning",
    "Model",
    "Network",
    "OffPolicy",
    "Options",
    "Positive",
    "Recipe",
    "Schedule",
    "Section",
    "Target",
    "Transform",
    "UnfitError",
    "deferred",
    "recipe",
    "require_axes",
    "require_free",
    "require_numbers",
]
