"""Models: from the specs that a network reads to its layers."""

COMPONENT_MODULES = ["encoded", "module", "team"]
