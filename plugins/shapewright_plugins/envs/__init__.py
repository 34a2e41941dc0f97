"""One adapter for each library that `env.library` can name."""

_LIBRARIES = ("arrays", "gymnasium", "jaxmarl", "pettingzoo", "smac", "torchrl", "vmas")
COMPONENT_MODULES = [f"{library}.options" for library in _LIBRARIES]
