"""The built-in transforms. Each folder has options and shape rules, and the torch code for them."""

_FOLDERS = ("axes", "episodes", "images", "leaves", "rewards", "torchrl", "values")
COMPONENT_MODULES = [f"{folder}.options" for folder in _FOLDERS]
