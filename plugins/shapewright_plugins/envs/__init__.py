"""One adapter for each env library."""

COMPONENT_MODULES = ["adapters"]
