"""Transforms that change values, or how they are encoded."""
