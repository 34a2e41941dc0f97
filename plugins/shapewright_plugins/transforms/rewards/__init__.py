"""Transforms of the rewards that agents learn from."""
