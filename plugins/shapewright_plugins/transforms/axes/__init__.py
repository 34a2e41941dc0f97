"""Transforms that merge, reorder or lengthen axes."""
