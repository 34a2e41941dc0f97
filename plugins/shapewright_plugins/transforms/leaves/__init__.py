"""Transforms that change which leaves an observation has."""
