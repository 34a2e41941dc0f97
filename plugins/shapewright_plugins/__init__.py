"""The built-in components. They join by the same entry point as an outside package."""

COMPONENT_MODULES = ["algorithms", "datasets", "envs", "models", "transforms"]
