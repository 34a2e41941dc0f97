"""Each built-in model plans a network in `options.py`, and has its torch code in `layers.py`."""

COMPONENT_MODULES = ["encoded.options", "module.options", "team.options"]
