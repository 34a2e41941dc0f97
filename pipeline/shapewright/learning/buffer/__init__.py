"""The shape-safe buffer: one ring of steps, which layouts and samplers only index."""

from shapewright.learning.buffer.shape_safe import ShapeSafeBuffer

__all__ = ["ShapeSafeBuffer"]
