"""Soft actor-critic: ISAC and MASAC."""
