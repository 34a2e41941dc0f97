"""Algorithms: a few families with options, not copies."""
