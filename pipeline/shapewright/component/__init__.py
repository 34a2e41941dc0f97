"""The interfaces that plugins implement.

A component is one small class: its options, its shape rule, and a recipe that names the torch
code to build. Nothing here imports torch.
"""

from shapewright.component.algorithm import Algorithm, Group, Learning, OffPolicy
from shapewright.component.base import Component, Count, Fraction, Options, Positive
from shapewright.component.dataset_format import DatasetFormat
from shapewright.component.env_adapter import EnvAdapter, EnvSource
from shapewright.component.frozen import Frozen
from shapewright.component.model import Model, Network
from shapewright.component.recipe import Recipe, recipe
from shapewright.component.transform import KeywiseTransform, Transform

__all__ = [
    "Algorithm",
    "Component",
    "Count",
    "DatasetFormat",
    "EnvAdapter",
    "EnvSource",
    "Fraction",
    "Frozen",
    "Group",
    "KeywiseTransform",
    "Learning",
    "Model",
    "Network",
    "OffPolicy",
    "Options",
    "Positive",
    "Recipe",
    "Transform",
    "recipe",
]
