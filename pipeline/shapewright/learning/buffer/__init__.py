"""The shape-safe replay buffer: one ring of steps, which layouts and samplers index into."""

from shapewright.learning.buffer.shape_safe import ShapeSafeBuffer

__all__ = ["ShapeSafeBuffer"]
