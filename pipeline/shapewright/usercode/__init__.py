"""Finds the user's own Python modules, copies them into a run's folder, and imports them."""
