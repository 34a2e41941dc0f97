"""One adapter for each library that `env.library` can name."""

COMPONENT_MODULES = [
    f"{library}.options" for library in ("arrays", "gymnasium", "pettingzoo", "torchrl", "vmas")
]
