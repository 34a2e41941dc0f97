"""The user's own Python modules: finding them, copying them into a run, and importing them."""
