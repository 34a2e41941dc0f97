"""The file formats of datasets."""

COMPONENT_MODULES = ["formats"]
