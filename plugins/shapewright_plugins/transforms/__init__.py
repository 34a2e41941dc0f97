"""Transforms: a shape rule in each module, and their torch code in `*_impl`."""

COMPONENT_MODULES = ["axes", "episodes", "foreign", "images", "leaves", "values"]
